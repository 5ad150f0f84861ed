// A ring that uses both directions. Chunk c collects its sum on rank c from both sides, and is
// handed back out to both. That is the plain ring's bytes in half its hops.
#include "runtime/own_backend.h"

namespace synclab {
namespace {

void two_way_ring(Schedule& s) {
  const int n = s.ranks();
  s.cut(n);
  const int ahead = n / 2;
  const int behind = n - 1 - ahead;
  for (int c = 0; c < n; ++c) {
    const auto at = [&](int offset) { return (c + offset + n) % n; };
    for (int away = ahead; away >= 1; --away) {
      s.reduce(c, at(away), at(away - 1));
      if (away <= behind) s.reduce(c, at(-away), at(1 - away));
    }
    for (int away = 1; away <= ahead; ++away) {
      s.copy(c, at(away - 1), at(away));
      if (away <= behind) s.copy(c, at(1 - away), at(-away));
    }
  }
}

SYNCLAB_BACKEND(two_way_ring, "lab 2: a ring that works from both sides")

}  // namespace
}  // namespace synclab
