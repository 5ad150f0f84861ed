// Takes the place of the code that calls MPI and NCCL, for the tests that are built without
// it.
#include "core/error.h"
#include "transport/mpi/mpi_all_reduce.h"
#include "transport/nccl/nccl_all_reduce.h"

namespace synclab {

std::unique_ptr<AllReduce> make_mpi_all_reduce(MpiWorld& /*world*/, const Group& /*group*/,
                                               MpiCall /*call*/) {
  fail("these tests were built without MPI");
}

std::unique_ptr<AllReduce> make_nccl_all_reduce(Transport& /*transport*/, const Group& /*group*/,
                                                Stream /*stream*/) {
  fail("these tests were built without NCCL");
}

NcclHalves make_nccl_halves(Transport& /*transport*/, const Group& /*group*/, Stream /*stream*/) {
  fail("these tests were built without NCCL");
}

}  // namespace synclab
