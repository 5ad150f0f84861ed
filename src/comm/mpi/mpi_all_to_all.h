// MPI_Alltoallv, as the baseline of token exchanges.
#pragma once

#include "comm/all_to_all.h"
#include "comm/mpi/mpi_all_reduce.h"

namespace synclab {

// The members call this together; the group may be empty. Buffers are whole rows
// of `row_bytes`, and those of one direction lie in one array, in the order of their members.
// Device memory goes through pinned host memory.
std::unique_ptr<AllToAll> make_mpi_all_to_all(Transport& transport, const Group& group,
                                              int64_t row_bytes, MpiCall call);

}  // namespace synclab
