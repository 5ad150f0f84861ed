// The MPI library's own all-reduce, as the baseline.
#pragma once

#include <memory>

#include "comm/all_reduce.h"
#include "comm/context.h"
#include "comm/group.h"

namespace synclab {

// Open MPI tunes MPI_Allreduce far better than MPI_Iallreduce, but only the latter can overlap
// with computation.
enum class MpiCall { blocking, nonblocking };

// The members call this together. Any other rank gets an all-reduce that it must not use.
std::unique_ptr<AllReduce> make_mpi_all_reduce(Context& context, const Group& group, MpiCall call);

}  // namespace synclab
