// Deprecated; see runtime/hardware/rank_hardware.h.
#pragma once

#include "experiments/cli/options.h"
#include "experiments/gpu_choice.h"
#include "experiments/options/hardware_options.h"
#include "experiments/requirements.h"
#include "experiments/run_setup.h"
#include "network/topology.h"
#include "runtime/hardware/rank_hardware.h"
#include "transport/mpi/mpi_world.h"
#include "transport/transport.h"

namespace synclab {

struct HardwareOptions : HardwareSettings {
  HardwareOptions(Options& options, int ranks, int cores)
      : HardwareSettings(read_hardware_settings(options, ranks, cores)) {}
};

class Hardware : public RankHardware {
 public:
  Hardware(MpiWorld& world, Options& options)
      : RankHardware(world, HardwareOptions(options, world.size(), world.cores())) {}

  void assign_devices(Options& options, const Group& workers, bool one_rank_a_gpu) {
    RankHardware::assign_devices(workers, one_rank_a_gpu);
    options.resolve("device", device_kind());
  }
};

}  // namespace synclab
