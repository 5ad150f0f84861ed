// Where the members of a group sit, for algorithms that follow the nodes.
#pragma once

#include <algorithm>
#include <vector>

#include "comm/group.h"

namespace synclab {

struct RankLayout {
  // `node_of` is by rank. With `node_ports` unknown, each rank may have a port of its own.
  RankLayout(const Group& group, const std::vector<int>& node_of, int node_ports = 0)
      : ranks(group.size()), nodes(group.by_node(node_of)), smallest_node(ranks) {
    for (const std::vector<int>& node : nodes) {
      smallest_node = std::min(smallest_node, static_cast<int>(node.size()));
    }
    ports = node_ports > 0 ? std::min(node_ports, smallest_node) : smallest_node;
    if (nodes.size() == 1) ports = 1;
  }

  int ranks;
  std::vector<std::vector<int>> nodes;  // the members' numbers, node by node
  int smallest_node;
  int ports = 1;  // that every node can use; each serves an even share of its members
};

}  // namespace synclab
