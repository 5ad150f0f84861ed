// `synclab simulate`: runs an experiment on simulated ranks, from its options to its summary.
#pragma once

#include <memory>
#include <optional>

#include "experiments/launch/experiment.h"
#include "network/topology.h"

namespace synclab {

struct PreparedSimulation {
  std::optional<Topology> topology;
  std::shared_ptr<Device> arithmetic;  // null where nothing is to be computed
  double timeout_s = 0;
  std::unique_ptr<Experiment> experiment;
};

// Reads and checks the options, and starts nothing.
PreparedSimulation prepare_simulation(Options& options, int ranks, const Backends& backends);

void run_simulated(Options options, int ranks, const Backends& backends);

}  // namespace synclab
