// Everybody sends chunk c straight to rank c, which sends the sum straight back. The ring's bytes
// in two hops, at the price of a connection between every pair. Each rank begins with its next
// neighbour, so that no port is asked for by all at once.
#include "collectives/schedule.h"

namespace synclab::algorithms {

void direct(Schedule& s) {
  const int n = s.ranks();
  s.cut(n);
  for (int c = 0; c < n; ++c) {
    for (int i = 1; i < n; ++i) s.reduce(c, (c + i) % n, c);
    for (int i = 1; i < n; ++i) s.copy(c, c, (c + i) % n);
  }
}

}  // namespace synclab::algorithms
