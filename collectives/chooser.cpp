#include "collectives/chooser.h"

#include <algorithm>
#include <limits>

#include "collectives/trial.h"

namespace synclab {
namespace {

class Race {
 public:
  Race(const Venue& venue, const Topology& topology, int64_t count, ElementType format)
      : venue_(venue), topology_(topology), count_(count), format_(format) {}

  // The likeliest gets the first trial, and then each that could still beat the best.
  size_t winner(std::span<const Chooser::Candidate> candidates) const {
    constexpr double kTie = 0.99;
    constexpr double kWorthATrial = 0.95;
    std::vector<std::pair<double, size_t>> by_estimate;
    for (size_t i = 0; i < candidates.size(); ++i)
      by_estimate.emplace_back(estimate_s(candidates[i].recipe, count_), i);
    std::ranges::sort(by_estimate);

    std::vector<double> times_s(candidates.size(), std::numeric_limits<double>::infinity());
    for (const auto& [time_s, i] : by_estimate) {
      const Recipe& recipe = candidates[i].recipe;
      const double least_s = venue_.plans.estimate(recipe, topology_).least_s(count_, element_bytes(format_), venue_.chunk_bytes);
      if (least_s < kWorthATrial * std::ranges::min(times_s)) times_s[i] = time_s * correction(recipe);
    }
    const double best_s = std::ranges::min(times_s);
    return std::ranges::find_if(times_s, [&](double s) { return kTie * s <= best_s; }) - times_s.begin();
  }

 private:
  double estimate_s(const Recipe& recipe, int64_t count) const {
    return venue_.plans.estimate(recipe, topology_)
        .time_s(count, element_bytes(format_), venue_.chunk_bytes, venue_.transport.pipeline_depth());
  }

  // The simulator knows neither mapped memory nor a core that both copies and sums.
  double correction(const Recipe& recipe) const {
    constexpr int64_t kMostSlices = 8;
    constexpr int64_t kMostMessages = 400'000;  // about a second
    if (count_ == 0 || recipe.group.size() == 1 || topology_.network().sums_hold_links) return 1;
    const Estimate::Start start = venue_.plans.estimate(recipe, topology_)
            .start_of(count_, element_bytes(format_), venue_.chunk_bytes, kMostSlices);
    if (start.messages > kMostMessages) return 1;
    const double estimated_s = estimate_s(recipe, start.count);
    const auto run = [&] {
      return trial_s(recipe, topology_, start.count, format_, venue_.chunk_bytes,
                     [&] { venue_.transport.context().check_alive(); });
    };
    return venue_.plans.trial_s(recipe, start.count, estimated_s, run) / estimated_s;
  }

  const Venue& venue_;
  const Topology& topology_;
  int64_t count_;
  ElementType format_;
};

}  // namespace

Chooser::Choices Chooser::choose(const Venue& venue, std::span<const Candidate> candidates,
                                 const Topology* topology, std::span<const Range> buckets,
                                 ElementType format) {
  Choices choices;
  for (const Range& bucket : buckets) {
    if (choices.contains(bucket.count)) continue;
    choices[bucket.count] = &candidates[topology == nullptr ? 0 : Race(venue, *topology, bucket.count, format).winner(candidates)];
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
