// Who holds up a training run. A rank that only waited, for the network or for another rank,
// arrives late too. So ranks are compared by the time of their own work.
#pragma once

#include "core/range.h"
#include "record/summary/summary.h"

namespace synclab {

struct SlowWorkers {
  Arrivals arrivals;
  double left_out_s = 0;  // of the slowest one's computation in a step, which is not compared
};

// For each of these steps, the rank that worked longest beyond what its work should take.
SlowWorkers find_slow_workers(const Hdf5File& file, const Summary& run, Range steps);

}  // namespace synclab
