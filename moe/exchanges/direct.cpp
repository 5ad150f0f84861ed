// Counts first, then everything at once. A token goes once to each rank that has any of its
// experts, so a rank sends at most min(k, n - 1) rows a token, in n - 1 messages. They all meet at
// the receiver's port.
#include "moe/exchanges/exchanges.h"

namespace synclab::moe::exchanges {

Scheme direct(const ExchangeShape& /*shape*/) {
  return {{.cargo = Payload::each_token, .carrier = AllToAllKind::at_once}};
}

}  // namespace synclab::moe::exchanges
