// Makes each plan and each estimate once. Where all ranks share a process they share one cache,
// which then makes everyone's plans in a single pass over the schedule.
#pragma once

#include <map>
#include <tuple>
#include <vector>

#include "collectives/estimate.h"
#include "collectives/plan.h"

namespace synclab {

class PlanCache {
 public:
  enum class For { one_rank, all_ranks };

  explicit PlanCache(For users) : users_(users) {}

  const Plan& plan(const AlgorithmSpec& spec, int member) {
    const Range members = users_ == For::all_ranks ? Range{0, spec.group.size()} : Range{member, 1};
    std::vector<Plan>& plans = plans_[key_of(spec)];
    if (plans.empty()) plans = compile(spec, members);
    return plans[member - members.begin];
  }

  const Estimate& estimate(const AlgorithmSpec& spec, const Topology& topology) {
    return estimates_.try_emplace(key_of(spec), spec, topology).first->second;
  }

  // Each buffer's algorithm, elements and estimate. Groups that sit alike have the same estimates,
  // and share a trial.
  using Trial = std::vector<std::tuple<Algorithm, int64_t, double>>;
  template <class Try>
  double trial_s(const Trial& trial, Try run) {
    if (const auto known = trials_s_.find(trial); known != trials_s_.end()) return known->second;
    const double time_s = run();
    return trials_s_[trial] = time_s;
  }

 private:
  // A run has one network, so the group decides the layout.
  using Key = std::tuple<Algorithm, Collective, std::vector<int>>;
  static Key key_of(const AlgorithmSpec& r) { return {r.algorithm, r.collective, r.group.ranks()}; }

  For users_;
  std::map<Key, std::vector<Plan>> plans_;
  std::map<Key, Estimate> estimates_;
  std::map<Trial, double> trials_s_;
};

}  // namespace synclab
