// The options that say which device and transport a rank takes.
#pragma once

#include "experiments/cli/options.h"
#include "runtime/hardware/rank_hardware.h"

namespace synclab {

// This needs no MPI, so a sweep can check them ahead. `cores` are a rank's.
HardwareSettings read_hardware_settings(Options& options, int ranks, int cores);

}  // namespace synclab
