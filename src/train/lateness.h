// Stragglers made on purpose: ranks that arrive late at each step or iteration.
#pragma once

#include <map>

#include "comm/context.h"
#include "comm/group.h"
#include "core/random.h"

namespace synclab {

struct Lateness {
  std::map<int, double> delay_s;  // by rank
  double mean_jitter_s = 0;       // every worker, by an exponentially distributed time
  uint64_t seed = 0;
  Group workers;

  double at(int rank, int64_t step) const {
    const Random random = Random(seed, RandomUse::jitter).branch(rank);
    const auto delay = delay_s.find(rank);
    return (mean_jitter_s > 0 && workers.contains(rank) ? random.exponential(step, mean_jitter_s)
                                                        : 0) +
           (delay != delay_s.end() ? delay->second : 0);
  }

  void wait(Context& context, int64_t step) const {
    if (const double seconds = at(context.rank(), step); seconds > 0) context.sleep(seconds);
  }
};

}  // namespace synclab
