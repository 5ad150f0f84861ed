#include "collectives/plan.h"

#include <algorithm>
#include <tuple>

namespace synclab {

bool Plan::conflict(const Step& a, const Step& b) {
  if (a.chunks.overlap(b.chunks).count > 0 && (a.writes() || b.writes())) return true;
  const bool same_way = (a.sends() && b.sends()) || (a.receives() && b.receives());
  return same_way && tag_of(a) == tag_of(b) &&
         std::ranges::find_first_of(a.peers, b.peers) != a.peers.end();
}

void Plan::order_steps() {
  waits_for.assign(steps.size(), 0);
  for (int i = 0; i < std::ssize(steps); ++i) {
    for (int earlier = std::max(0, i - kWindow); earlier < i; ++earlier) {
      if (conflict(steps[i], steps[earlier])) waits_for[i] |= 1U << (earlier - i + kWindow);
    }
  }
}

bool AlgorithmSpec::is_sound() const {
  if (collective == Collective::all_reduce) return true;
  Schedule schedule(seating, collective, {});
  algorithm(schedule);
  return schedule.serves();
}

// All ranks sort their steps by (turn, chunk), which is one global order that respects every
// dependency. So the earliest unfinished transfer is first in line on all of its ranks, inside
// their windows and free to start: a plan cannot deadlock, however small the window.
std::vector<Plan> compile(const AlgorithmSpec& spec, Range members) {
  Schedule schedule(spec.seating, spec.collective, members);
  spec.algorithm(schedule);

  std::vector<Plan> plans(members.count, Plan{.cut = schedule.cut()});
  for (int chunk = 0; chunk < schedule.cut().chunks; ++chunk) {
    const int64_t place = schedule.owners()[chunk] - members.begin;
    if (place >= 0 && place < members.count) plans[place].owned.push_back(chunk);
  }
  for (int64_t place = 0; place < members.count; ++place) {
    Plan& plan = plans[place];
    plan.steps = schedule.take_steps(static_cast<int>(members.begin + place));
    std::ranges::stable_sort(
        plan.steps, {}, [](const Step& step) { return std::tie(step.turn, step.chunks.begin); });
    for (Step& step : plan.steps) {
      for (int& peer : step.peers) peer = spec.group[peer];
    }
    plan.order_steps();
  }
  return plans;
}

}  // namespace synclab
