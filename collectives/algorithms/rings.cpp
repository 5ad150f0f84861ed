// Parallel rings, one for each port of a node, as NCCL's channels are. A single ring enters and
// leaves a node once, through one port. Here ring p enters every node at the first rank behind port
// p and leaves it at the rank before, so each port carries 1/ports of the bytes in each direction.
#include "collectives/algorithms/ring_phases.h"

namespace synclab::algorithms {

void rings(Schedule& s) {
  const int n = s.ranks();
  const int ports = s.layout().ports;
  s.cut(n * ports);
  for (int port = 0; port < ports; ++port) {
    std::vector<int> ring;
    for (const std::vector<int>& node : s.layout().nodes) {
      const auto entry = node.begin() + Range{0, std::ssize(node)}.part(port, ports).begin;
      ring.insert(ring.end(), entry, node.end());
      ring.insert(ring.end(), node.begin(), entry);
    }
    for (int owner = 0; owner < n; ++owner) {
      const Range chunk{owner * ports + port, 1};
      reduce_phase(s, chunk, ring, owner);
      gather_phase(s, chunk, ring, owner);
    }
  }
}

}  // namespace synclab::algorithms
