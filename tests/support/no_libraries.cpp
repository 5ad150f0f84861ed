// Takes the place of the code that calls MPI, UCX and NCCL, for the tests that are built without
// it.
#include "core/error.h"
#include "transport/mpi/mpi_all_reduce.h"
#include "transport/mpi/mpi_fabric.h"
#include "transport/nccl/nccl_all_reduce.h"
#include "transport/ucx/ucx_fabric.h"

namespace synclab {

std::unique_ptr<Fabric> make_ucx_fabric(Context& /*context*/, const UcxOptions& /*options*/) {
  fail("these tests were built without UCX");
}

std::unique_ptr<Fabric> make_mpi_fabric(MpiWorld& /*world*/) {
  fail("these tests were built without MPI");
}

std::unique_ptr<AllReduce> make_mpi_all_reduce(MpiWorld& /*world*/, const Group& /*group*/,
                                               MpiCall /*call*/) {
  fail("these tests were built without MPI");
}

std::unique_ptr<AllReduce> make_nccl_all_reduce(Transport& /*transport*/, const Group& /*group*/,
                                                Stream /*stream*/) {
  fail("these tests were built without NCCL");
}

}  // namespace synclab
