// Two levels (Mikami and others, 2018), for N nodes of g ranks. A ring
// inside each node leaves one of g blocks on each rank; the ranks that hold the same block, one a
// node, all-reduce it on a ring of their own; then the nodes hand the blocks round. A rank sends
// 2M(N-1)/(gN) across nodes, through its own port, in 2(g-1) + 2(N-1) hops instead of 2(gN-1).
#include "collectives/algorithms/ring_phases.h"

namespace synclab::algorithms {

void hierarchical(Schedule& s) {
  const std::vector<std::vector<int>>& nodes = s.layout().nodes;
  const int count = static_cast<int>(nodes.size());
  const int blocks = s.layout().smallest_node;  // larger nodes have ranks that hold none
  s.cut(blocks * count);
  for (int b = 0; b < blocks; ++b) {
    const Range block{b * count, count};
    const auto holder = [&](const std::vector<int>& node) { return b * node.size() / blocks; };

    std::vector<int> across;
    for (const std::vector<int>& node : nodes) {
      reduce_phase(s, block, node, holder(node));
      across.push_back(node[holder(node)]);
    }
    for (int owner = 0; owner < count; ++owner) {
      reduce_phase(s, {block.begin + owner, 1}, across, owner);
      gather_phase(s, {block.begin + owner, 1}, across, owner);
    }
    for (const std::vector<int>& node : nodes) gather_phase(s, block, node, holder(node));
  }
}

}  // namespace synclab::algorithms
