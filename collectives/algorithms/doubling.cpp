// Recursive doubling (Thakur, Rabenseifner and Gropp, 2005). In round i, ranks that differ in bit i
// swap their whole buffers and add. That is log n hops, the fewest possible, and log n times the
// buffer from each rank. Ranks beyond a power of two hand in their data first, and are told last.
#include <bit>

#include "collectives/schedule.h"

namespace synclab::algorithms {

void doubling(Schedule& s) {
  const int n = s.ranks();
  const int core = static_cast<int>(std::bit_floor(static_cast<unsigned>(n)));
  for (int extra = core; extra < n; ++extra) s.reduce(0, extra, extra - core);
  for (int bit = 1; bit < core; bit *= 2) {
    for (int rank = 0; rank < core; ++rank) {
      if ((rank & bit) == 0) s.swap_and_sum(0, rank, rank | bit);
    }
  }
  for (int extra = core; extra < n; ++extra) s.copy(0, extra - core, extra);
}

}  // namespace synclab::algorithms
