// Every rank gets all tokens and picks those of its experts. A reduce-scatter brings the sums back.
// A rank sends n - 1 rows a token whatever the routing, which costs little where most tokens go to
// most ranks anyway: where k is near n or above it.
#include "moe/exchanges/exchanges.h"

namespace synclab::moe::exchanges {

Scheme allgather(const ExchangeShape& /*shape*/) { return {{.cargo = Payload::all_tokens}}; }

}  // namespace synclab::moe::exchanges
