#include "collectives/trial.h"

#include <algorithm>

#include "sim/modelled_on.h"
#include "sim/simulation.h"
#include "sync/operation_queue.h"

namespace synclab {

double trial_s(const Chooser::Choices& choices, std::span<const int64_t> counts,
               const Topology& topology, ElementType format, int64_t chunk_bytes,
               const std::function<void()>& check_alive) {
  constexpr double kNeverS = 1e9;
  const AlgorithmSpec& any = choices.begin()->second->spec;
  const Topology members = topology.of_ranks(any.group.ranks());
  std::map<int64_t, Chooser::Candidate> renumbered;
  Chooser::Choices tried;
  for (const int64_t count : counts) {
    Chooser::Candidate& copy = renumbered.emplace(count, *choices.at(count)).first->second;
    copy.spec.group = Group::of_first(members.ranks());
    tried[count] = &copy;
  }
  PlanCache plans(PlanCache::For::all_ranks);
  double slowest_s = 0;
  simulate({.ranks = members.ranks(),
            .topology = &members,
            .payload = false,
            .check_alive = check_alive},
           [&](Context& context, std::unique_ptr<Fabric> fabric) {
             context.set_timeout(kNeverS);
             const auto device =
                 make_modelled_on(context, {.speed = members.device(context.rank())});
             Transport transport(context, *device, std::move(fabric), {.mapped = false});
             OperationQueue queue(
                 std::make_unique<Chooser>(CollectiveContext{transport, plans, chunk_bytes}, tried,
                                           any.collective),
                 Channel::gradients);
             std::vector<Allocation> data;
             data.reserve(counts.size());
             for (const int64_t count : counts) data.push_back(device->allocate(count, format));
             const auto all = static_cast<int>(counts.size());
             const auto has_ended = [&] {
               queue.advance(
                   all, [&](int i) -> Buffer { return data[i]; }, [](int) {});
               return queue.ended() == all;
             };
             const double start_s = context.now_s();
             transport.wait_until(has_ended, [] { return "a trial"; });
             slowest_s = std::max(slowest_s, context.now_s() - start_s);
           });
  return slowest_s;
}

}  // namespace synclab
