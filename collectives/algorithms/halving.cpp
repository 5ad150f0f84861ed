// Recursive halving, then doubling (Rabenseifner, 2004). Partners split what they hold,
// each sums one half, and so on down to one chunk a rank; the way back copies. That is the ring's
// bytes in 2 log n hops. Ranks beyond a power of two hand in their data first, and are told last.
#include <bit>

#include "collectives/schedule.h"

namespace synclab::algorithms {
namespace {

// Place i ends with chunk i. Its rank has the bits of i in reverse, so that the first and largest
// messages pass between neighbours, inside a node.
int rank_at(int64_t place, int places) {
  int rank = 0;
  for (int bit = 1; bit < places; bit *= 2) rank = 2 * rank + ((place & bit) != 0 ? 1 : 0);
  return rank;
}

// The places in `held` all-reduce the chunks of the same numbers.
void halve(Schedule& s, Range held, int places) {
  for (int side = 0; side < 2 && held.count > 1; ++side) {
    const Range half = held.part(side, 2);
    const auto for_pairs = [&](auto transfer) {
      for (int64_t keeper = half.begin; keeper < half.end(); ++keeper) {
        transfer(rank_at(keeper, places), rank_at(keeper ^ half.count, places));
      }
    };
    for_pairs([&](int keeper, int partner) { s.reduce(half, partner, keeper); });
    halve(s, half, places);
    for_pairs([&](int keeper, int partner) { s.copy(half, keeper, partner); });
  }
}

}  // namespace

void halving(Schedule& s) {
  const int n = s.ranks();
  const int core = static_cast<int>(std::bit_floor(static_cast<unsigned>(n)));
  const Range all{0, core};
  s.cut(core);
  for (int extra = core; extra < n; ++extra) s.reduce(all, extra, extra - core);
  halve(s, all, core);
  for (int extra = core; extra < n; ++extra) s.copy(all, extra - core, extra);
}

}  // namespace synclab::algorithms
