// Ranks that find each other through MPI.
#pragma once

#include "core/attributes.h"
#include "runtime/bootstrap/bootstrap.h"

namespace synclab {

// MPI_Init_thread's status.
int init_mpi(int thread_level);

// On MPI_COMM_WORLD itself, for a program in which nobody else uses MPI.
std::shared_ptr<Bootstrap> make_world_bootstrap();

// The library's version and the user's settings.
Attributes describe_mpi();

}  // namespace synclab
