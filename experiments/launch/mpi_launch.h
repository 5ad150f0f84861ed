// Runs an experiment as one process of an MPI job, or alone, from its options to its summary.
#pragma once

#include <string>
#include <vector>

#include "runtime/backends.h"

namespace synclab {

// An error while the ranks run ends the process: one rank prints it, and all exit.
void run_under_mpi(const std::string& command, const std::vector<std::string>& arguments,
                   const Backends& backends);

}  // namespace synclab
