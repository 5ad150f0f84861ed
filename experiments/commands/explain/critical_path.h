// The chain of computations and transfers that decides how long a step takes.
//
// The walk begins at the step's end and goes back in time. It stays on a rank while that computes.
// Where the rank waited, it follows the operation that ended the wait, back to the rank that joined
// it last, and goes on there.
#pragma once

#include <vector>

#include "experiments/commands/explain/history.h"

namespace synclab::explain {

// With neither a span nor a call, the rank did nothing that is recorded.
struct Leg {
  int rank = 0;
  double from_s = 0;
  double until_s = 0;
  const SpanRecord* span = nullptr;  // the rank's own work, or a wait that leads to nobody else
  const Call* call = nullptr;        // a transfer, with all its ranks there
  int calls = 1;                     // of the same ranks, one right after another

  double time_s() const { return until_s - from_s; }
};

// From the window's end to its start, without a gap.
std::vector<Leg> find_critical_path(const History& history, const Window& window);

}  // namespace synclab::explain
