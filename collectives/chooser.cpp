#include "collectives/chooser.h"

#include <limits>

namespace synclab {

Chooser::Chooser(const Venue& venue, std::span<const Candidate> candidates,
                 const Topology* topology, std::span<const Range> buckets, ElementType format) {
  constexpr double kTie = 0.99;
  for (const Range& bucket : buckets) {
    const Candidate* best = &candidates.front();
    double best_s = std::numeric_limits<double>::infinity();
    for (const Candidate& candidate : candidates) {
      if (topology == nullptr) break;
      const double time_s = venue.plans.estimate(candidate.recipe, *topology)
                                .time_s(bucket.count, element_bytes(format), venue.chunk_bytes,
                                        venue.transport.pipeline_depth());
      if (time_s >= kTie * best_s) continue;
      best = &candidate;
      best_s = time_s;
    }
    Chosen& chosen = by_name_[best->name];
    if (!chosen.executor) chosen = {best->name, std::make_unique<Executor>(venue, best->recipe)};
    running_ = by_count_[bucket.count] = &chosen;
  }
}

void Chooser::start(const Buffer& data) {
  running_ = by_count_.at(data.count);
  running_->executor->start(data);
}

std::vector<Range> Chooser::owned(const Buffer& data) const {
  return by_count_.at(data.count)->executor->owned(data);
}

}  // namespace synclab
