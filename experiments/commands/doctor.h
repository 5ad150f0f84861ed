// `synclab doctor`: what this launch really has, and what to change.
#pragma once

#include "runtime/hardware/rank_hardware.h"
#include "runtime/mpi_world.h"

namespace synclab {

// Collective, once the hardware has started. Rank 0 prints.
void run_doctor(MpiWorld& world, RankHardware& hardware, bool json);

}  // namespace synclab
