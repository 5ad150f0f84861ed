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
  // TODO: s.reduce(Range{first, count}, from, to) sends several chunks as one message, and so does
  // s.copy. Begin with n == core.
}

SYNCLAB_BACKEND(halving_doubling, "lab 2: recursive halving, then doubling")

}  // namespace
}  // namespace synclab
