// The token exchanges. Each is one short file that writes a Scheme.
#pragma once

#include "moe/exchanges/scheme.h"

namespace synclab::moe::exchanges {

Scheme direct(const ExchangeShape& shape);
Scheme pairwise(const ExchangeShape& shape);
Scheme padded(const ExchangeShape& shape);
Scheme allgather(const ExchangeShape& shape);
Scheme hierarchical(const ExchangeShape& shape);
Scheme low_latency(const ExchangeShape& shape);

// For MPI's and NCCL's all-to-all.
Scheme library(const ExchangeShape& shape);

}  // namespace synclab::moe::exchanges
