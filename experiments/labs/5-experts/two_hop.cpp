// A token crosses once to each node that has any of its experts, and is spread inside the node. On
// the way back the node sums its results before they cross.
#include "runtime/own_backend.h"

namespace synclab {
namespace {

using moe::Payload;

// shape.nodes[rank] is the node of a rank. A node's ranks are consecutive, and the last node may
// have fewer than the others.
moe::Scheme two_hop([[maybe_unused]] const moe::ExchangeShape& shape) {
  // TODO: this is one hop, straight to the rank that has the expert, with a row for each route.
  // `next` is called after this function has returned, so it must capture by value.
  const auto next = [](int /*holder*/, int owner) { return owner; };
  return {{.next = next, .cargo = Payload::each_route}};
}

SYNCLAB_BACKEND(two_hop, "lab 5: once to each node, then inside it")

}  // namespace
}  // namespace synclab
