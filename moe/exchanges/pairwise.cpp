// The messages of `direct` in n - 1 rounds. In round r each rank sends to the one r places after
// it, so no port has two senders and nothing piles up in a switch. It pays a latency for each
// round, and a round lasts as long as its larger message.
#include "moe/exchanges/exchanges.h"

namespace synclab::moe::exchanges {

Scheme pairwise(const ExchangeShape& /*shape*/) {
  return {{.cargo = Payload::each_token, .carrier = AllToAllKind::in_rounds}};
}

}  // namespace synclab::moe::exchanges
