// A token crosses once to each node that has any of its experts, and is spread inside the node. On
// the way back the node sums its results before they cross.
#include <algorithm>

#include "experiments/own_backend.h"

namespace synclab {
namespace {

using moe::Cargo;

moe::Scheme two_hop(const moe::ExchangeShape& shape) {
  // The rank that stands in the owner's node where the holder stands in its own.
  const auto gateway = [nodes = shape.nodes](int holder, int owner) {
    const auto first = [&](int rank) {
      return std::ranges::find(nodes, nodes[rank]) - nodes.begin();
    };
    const auto place = (holder - first(holder)) % std::ranges::count(nodes, nodes[owner]);
    return static_cast<int>(first(owner) + place);
  };
  return {{.next = gateway, .cargo = Cargo::each_token}, {.cargo = Cargo::each_token}};
}

SYNCLAB_BACKEND(two_hop, "lab 5: once to each node, then inside it")

}  // namespace
}  // namespace synclab
