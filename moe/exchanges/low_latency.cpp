// For few tokens, where the latencies are the cost. Every rank keeps room for the most that each
// other can send it, so rows leave at once, beside the list of their routes, and land where the
// experts read them: one latency each way. Only real rows travel, but the room is n times what
// even routing needs.
#include "moe/exchanges/exchanges.h"

namespace synclab::moe::exchanges {

Scheme low_latency(const ExchangeShape& /*shape*/) {
  return {{.cargo = Payload::each_route, .reserves = true}};
}

}  // namespace synclab::moe::exchanges
