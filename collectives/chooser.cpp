#include "collectives/chooser.h"

#include <limits>

namespace synclab {

Chooser::Choices Chooser::choose(const Venue& venue, std::span<const Candidate> candidates,
                                 const Topology* topology, std::span<const Range> buckets,
                                 ElementType format) {
  Choices choices;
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
    choices[bucket.count] = best;
  }
  return choices;
}

Chooser::Chooser(const Venue& venue, const Choices& choices, Collective collective) {
  for (const auto& [count, best] : choices) {
    Chosen& chosen = by_name_[best->name];
    if (!chosen.executor) {
      Recipe recipe = best->recipe;
      recipe.collective = collective;
      chosen = {best->name, std::make_unique<Executor>(venue, recipe)};
    }
    running_ = by_count_[count] = &chosen;
  }
}

void Chooser::start(const Buffer& data) {
  running_ = by_count_.at(data.count);
  running_->executor->start(data);
}

// Executors share their tags, so only one can be busy.
bool Chooser::follow(const Buffer& data) {
  return by_count_.at(data.count) == running_ && running_->executor->follow(data);
}

std::vector<Range> Chooser::owned(const Buffer& data) const {
  return by_count_.at(data.count)->executor->owned(data);
}

}  // namespace synclab
