// The changes to a run that may shorten its step, each with its simulated time.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "experiments/commands/explain/causes.h"
#include "experiments/commands/explain/rerun.h"

namespace synclab::explain {

struct Change {
  enum class Kind { same, learning, hardware, workload };  // what else it changes

  std::string what;
  Words arguments;
  Kind kind = Kind::same;
  double hope_s = 0;  // the time on the critical path that it acts on

  double step_s = kUnknown;
};

// Those that act on the critical path. Some may be refused, or set already.
std::vector<Change> propose_changes(const Rerun& rerun, std::span<const Cause> causes);

struct Advice {
  std::vector<Change> gains;     // the best first
  std::vector<Change> too_long;  // to simulate here
  int tried = 0;
  int too_large = 0;  // for the device's memory
};

Advice try_changes(Rerun& rerun, std::vector<Change> changes);

}  // namespace synclab::explain
