// A binomial reduce to rank 0 and a binomial broadcast back (Thakur, Rabenseifner and Gropp, 2005).
// The fewest messages, 2(n-1) in all, but the root sends the whole buffer log n times.
#include <bit>

#include "collectives/schedule.h"

namespace synclab::algorithms {

void binomial(Schedule& s) {
  const int n = s.ranks();
  const int depth = static_cast<int>(std::bit_width(static_cast<unsigned>(n - 1)));
  s.pipeline(2 * depth);
  for (int d = 1; d < n; d *= 2) {
    for (int child = d; child < n; child += 2 * d) s.reduce(0, child, child - d);
  }
  for (int d = (1 << depth) / 2; d >= 1; d /= 2) {
    for (int child = d; child < n; child += 2 * d) s.copy(0, child - d, child);
  }
}

}  // namespace synclab::algorithms
