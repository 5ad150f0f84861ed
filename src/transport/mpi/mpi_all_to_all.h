// MPI_Alltoallv, as the baseline of token exchanges.
#pragma once

#include "transport/all_to_all.h"
#include "transport/mpi/mpi_all_reduce.h"

namespace synclab {

// All ranks call this together, each with its own group, which may be empty. Parcels are whole rows
// of `row_bytes`, and those of one direction lie in one array, in the order of their members.
// Device memory goes through pinned host memory.
std::unique_ptr<AllToAll> make_mpi_all_to_all(MpiWorld& world, Transport& transport,
                                              const Group& group, int64_t row_bytes, MpiCall call);

}  // namespace synclab
