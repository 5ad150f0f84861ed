#include "moe/recording.h"

namespace synclab::moe {

void describe(const Exchange& exchange, const Placement& placement, const Recorder& recorder,
              ExchangeRecord& record) {
  record.rank = recorder.rank();
  record.participants = placement.members();
  record.routes_sent = exchange.routes_sent();
  record.logical_bytes = exchange.routes_sent() * exchange.shape().row_bytes();
  record.padding = exchange.padding();
  record.routes_received = std::ssize(exchange.arrivals()) - record.padding;
  record.busiest_expert = kNone;
  record.busiest_routes = 0;
  for (const auto& [slot, arrivals, routes] : exchange.by_slot()) {
    if (routes <= record.busiest_routes) continue;
    record.busiest_expert = placement.expert_in(slot);
    record.busiest_routes = routes;
  }
  const SentBytes sent = exchange.sent();
  record.inside_node_bytes = sent.inside_node;
  record.cross_node_bytes = sent.across_nodes;

  const ExchangeTimes& dispatch = exchange.dispatch_times();
  record.start_s = recorder.aligned(dispatch.start_s);
  record.counts_s = dispatch.counts_s;
  record.dispatch_s = dispatch.end_s - dispatch.start_s - dispatch.counts_s;
  record.dispatch_packing_s = dispatch.packing_s;
  const ExchangeTimes& combine = exchange.combine_times();
  record.combine_start_s = recorder.aligned(combine.start_s);
  record.combine_s = combine.end_s - combine.start_s;
  record.combine_packing_s = combine.packing_s;
}

void record_loads(Recorder& recorder, const Occasion& occasion, std::span<const ExpertLoad> loads,
                  int workers) {
  for (int expert = 0; expert < std::ssize(loads); ++expert) {
    recorder.add(ExpertRecord{occasion.step, occasion.layer, expert,
                              occasion.group[occasion.placement.home_of(expert)],
                              loads[expert].routed, loads[expert].dropped, workers});
  }
}

std::vector<RouteRecord> route_records(const Occasion& occasion, int rank, int64_t first_token,
                                       const Choices& choices, const Routes& routes) {
  std::vector<RouteRecord> records;
  int64_t route = 0;
  for (int64_t choice = 0; choice < std::ssize(choices.experts); ++choice) {
    if (choices.experts[choice] == kNone) continue;
    records.push_back({occasion.step, occasion.layer, rank, first_token + choice / choices.top_k,
                       choices.experts[choice], kNone, choices.weights[choice]});
    if (route == std::ssize(routes.all()) || routes.choice_of(route) != choice) continue;
    records.back().expert_rank =
        occasion.group[occasion.placement.member_of(routes.all()[route++].slot)];
  }
  return records;
}

}  // namespace synclab::moe
