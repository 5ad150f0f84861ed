// Ring all-reduce (Patarasuk and Yuan, 2009). Chunk c collects its sum in one phase and is handed
// round in a second. Each rank sends 2(n-1)/n of the buffer, the least that is possible, in
// 2(n-1) messages.
#include "collectives/schedule.h"

namespace synclab::algorithms {

void ring(Schedule& s) {
  const int n = s.ranks();
  s.cut(n);
  for (int c = 0; c < n; ++c) {
    const auto at = [&](int hop) { return (c + hop) % n; };
    for (int hop = 1; hop < n; ++hop) s.reduce(c, at(hop), at(hop + 1));
    for (int hop = 0; hop < n - 1; ++hop) s.copy(c, at(hop), at(hop + 1));
  }
}

}  // namespace synclab::algorithms
