// Names what the critical path's time goes to.
#pragma once

#include <string>
#include <vector>

#include "experiments/commands/explain/history.h"

namespace synclab::explain {

struct Cause {
  // compute, update, encode, slow-rank, delay, hot-expert, bubble, latency, transfer or other; or a
  // kind of link, as in /links.
  std::string kind;
  std::string what;
  double time_s = 0;

  std::string parallelism;  // that it serves, as in /operations
  std::vector<int> ranks;   // that compute or are waited for; those behind a link
  bool is_transfer = false;
};

// The longest first. They add up to the step.
std::vector<Cause> find_causes(const Hdf5File& file, const Summary& run, const History& history);

}  // namespace synclab::explain
