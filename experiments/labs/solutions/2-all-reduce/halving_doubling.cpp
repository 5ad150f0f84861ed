// Partners split what they hold and each sums one half, and so on down to one chunk a
// rank. The way back copies. Ranks beyond a power of two hand in their data first, and are told
// last.
#include <bit>

#include "runtime/own_backend.h"

namespace synclab {
namespace {

void halving_doubling(Schedule& s) {
  const int n = s.ranks();
  const int core = static_cast<int>(std::bit_floor(static_cast<unsigned>(n)));
  s.cut(core);
  const Range all{0, core};
  const auto block = [](int rank, int width) { return Range{rank - rank % width, width}; };

  for (int extra = core; extra < n; ++extra) s.reduce(all, extra, extra - core);
  for (int width = core / 2; width >= 1; width /= 2) {
    for (int rank = 0; rank < core; ++rank) s.reduce(block(rank, width), rank ^ width, rank);
  }
  for (int width = 1; width < core; width *= 2) {
    for (int rank = 0; rank < core; ++rank) s.copy(block(rank, width), rank, rank ^ width);
  }
  for (int extra = core; extra < n; ++extra) s.copy(all, extra - core, extra);
}

SYNCLAB_BACKEND(halving_doubling, "lab 2: recursive halving, then doubling")

}  // namespace
}  // namespace synclab
