// Every rank sends every expert exactly `capacity` rows, so all sizes are known and no counts are
// needed. Rows that no token fills travel and are computed all the same. Without a capacity factor
// the capacity is all of a rank's tokens, which makes E / k times the rows that are needed.
#include "moe/exchanges/exchanges.h"

namespace synclab::moe::exchanges {

Scheme padded(const ExchangeShape& /*shape*/) {
  return {{.cargo = Payload::each_route, .reserves = true, .pads = true}};
}

}  // namespace synclab::moe::exchanges
