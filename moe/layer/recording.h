// Turns what exchanges and routers keep into records.
#pragma once

#include "moe/dispatch/exchange.h"
#include "moe/routing/choices.h"
#include "moe/routing/placement.h"
#include "record/recorder.h"

namespace synclab::moe {

// The id of the `number`th exchange of one of several groups. Ids lie above those of gradients, so
// ranks that only serve need not count along.
constexpr int64_t exchange_id(int64_t number, int group, int groups) {
  return (int64_t{1} << 48) + 2 * (number * groups + group);
}

// Fills in what an exchange knows of its latest dispatch and combine.
void describe(const Exchange& exchange, const Placement& placement, const Recorder& recorder,
              ExchangeRecord& record);

// Where a rank's choices were made.
struct Occasion {
  int64_t step = 0;
  int layer = 0;
  const Group& group;
  const Placement& placement;
};

// One worker's counts, which the collector adds to those of the other `workers`.
void record_loads(Recorder& recorder, const Occasion& occasion, std::span<const ExpertLoad> loads,
                  int workers);

// Brings the routes to the host.
std::vector<RouteRecord> route_records(const Occasion& occasion, int rank, int64_t first_token,
                                       const Routes& routes);

}  // namespace synclab::moe
