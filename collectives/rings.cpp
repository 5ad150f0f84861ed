// Parallel rings, one for each port of a node, as NCCL's channels are. A single ring enters and
// leaves a node once, through one port. Here ring p enters every node at the first rank behind port
// p and leaves it at the rank before, so each port carries 1/ports of the bytes in each direction.
#include "collectives/laps.h"

namespace synclab::algorithms {

void rings(Schedule& s) {
  const int n = s.ranks();
  const int ports = s.seating().ports;
  s.cut(n * ports);
  for (int port = 0; port < ports; ++port) {
    std::vector<int> ring;
    for (const std::vector<int>& node : s.seating().nodes) {
      const auto entry = node.begin() + Range{0, std::ssize(node)}.part(port, ports).begin;
      ring.insert(ring.end(), entry, node.end());
      ring.insert(ring.end(), node.begin(), entry);
    }
    for (int owner = 0; owner < n; ++owner) {
      const Range chunk{owner * ports + port, 1};
      collect(s, chunk, ring, owner);
      hand_round(s, chunk, ring, owner);
    }
  }
}

}  // namespace synclab::algorithms
