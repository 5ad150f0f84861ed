// Where srun is to put a run's ranks. Left alone, it spreads them over the whole allocation.
#pragma once

#include <string>

#include "experiments/launch/process.h"

namespace synclab::sweep {

// Arguments that fill the nodes in order, as mpirun does. `hostfile` is mpirun's, or empty.
Words srun_placement(int ranks, const std::string& hostfile);

}  // namespace synclab::sweep
