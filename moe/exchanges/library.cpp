// The usual way with a library's all-to-all, as the baseline: each route is packed once, in the
// order of the experts, and the experts read the rows where the library has put them.
#include "moe/exchanges/exchanges.h"

namespace synclab::moe::exchanges {

Scheme library(const ExchangeShape& /*shape*/) {
  return {{.cargo = Payload::each_route, .carrier = AllToAllKind::library}};
}

}  // namespace synclab::moe::exchanges
