// The double binary tree (Sanders, Speck and Träff, 2009). Each half of the buffer is summed up its
// own tree and copied down it. The leaves of one tree are the inner nodes of the other, so a rank
// sends at most 3 halves in one and 1 in the other: twice the buffer, at a depth of only log n.
#include <bit>

#include "collectives/schedule.h"

namespace synclab::algorithms {
namespace {

// Nodes lie in order, each as high as its lowest set bit, so the odd ones are the leaves; node 0
// stands above them all. The parent is the neighbour one level up, if there is such a node.
int parent(int node, int n) {
  const int level = node & -node;
  const int above = (node ^ level) | (level << 1);
  return above < n ? above : node ^ level;
}

}  // namespace

void tree(Schedule& s) {
  const int n = s.ranks();
  const int depth = static_cast<int>(std::bit_width(static_cast<unsigned>(n - 1)));
  s.cut(2);
  s.pipeline(4 * depth);
  for (int half = 0; half < 2; ++half) {
    // The second tree is the first mirrored or shifted by one, whichever swaps odd and even.
    const auto rank = [&](int node) {
      if (half == 0) return node;
      return n % 2 == 0 ? n - 1 - node : (node + 1) % n;
    };
    const auto for_level = [&](int height, auto edge) {
      for (int node = 1 << height; node < n; node += 2 << height) {
        edge(rank(node), rank(parent(node, n)));
      }
    };
    for (int height = 0; height < depth; ++height) {
      for_level(height, [&](int child, int above) { s.reduce(half, child, above); });
    }
    for (int height = depth - 1; height >= 0; --height) {
      for_level(height, [&](int child, int above) { s.copy(half, above, child); });
    }
  }
}

}  // namespace synclab::algorithms
