#include "collectives/trial.h"

#include <algorithm>

#include "collectives/executor.h"
#include "transport/modelled_on.h"
#include "transport/sim/simulation.h"

namespace synclab {

double trial_s(const Recipe& recipe, const Topology& topology, int64_t count, ElementType format,
               int64_t chunk_bytes, const std::function<void()>& check_alive) {
  constexpr double kNeverS = 1e9;
  const Topology members = topology.of_ranks(recipe.group.ranks());
  Recipe renumbered = recipe;
  renumbered.group = Group::of_first(members.ranks());
  PlanCache plans(PlanCache::For::all_ranks);
  double slowest_s = 0;
  simulate({.ranks = members.ranks(), .topology = &members, .payload = false, .check_alive = check_alive},
           [&](Context& context, std::unique_ptr<Fabric> fabric) {
             context.set_timeout(kNeverS);
             const auto device = make_modelled_on(context, {.speed = members.device(context.rank())});
             Transport transport(context, *device, std::move(fabric), {.mapped = false});
             Executor executor({transport, plans, chunk_bytes}, renumbered);
             const Allocation data = device->allocate(count, format);
             const double start_s = context.now_s();
             executor.start(data);
             transport.wait_until([&] { return executor.advance(); }, [] { return "a trial"; });
             slowest_s = std::max(slowest_s, context.now_s() - start_s);
           });
  return slowest_s;
}

}  // namespace synclab
