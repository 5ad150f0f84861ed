#include "moe/setup.h"

#include <algorithm>

#include "moe/replicas.h"

namespace synclab::moe {

Group Setup::group(int index) const {
  const auto first = workers.ranks().begin() + int64_t{index} * members();
  return Group({first, first + members()});
}

// Groups that lie alike on their nodes share their paths.
void Setup::find_paths(Algorithm algorithm, ElementType wire, const std::vector<int>& nodes) {
  const int64_t part_tokens = ceil_div(tokens, parts);
  ExchangeShape shape{.width = transformer.hidden,
                      .wire = wire,
                      .slots = placements[0].slots(),
                      .top_k = config.top_k,
                      .tokens = part_tokens,
                      .capacity = std::min(part_tokens, config.capacity(tokens))};
  for (int index = 0; index < groups(); ++index) {
    const Group members = group(index);
    shape.nodes.clear();
    for (const int rank : members.ranks()) shape.nodes.push_back(nodes[rank] - nodes[members[0]]);
    const bool is_alike = index > 0 && paths.back()->shape().nodes == shape.nodes;
    paths.push_back(is_alike ? paths.back() : std::make_shared<Paths>(algorithm, shape));
  }
}

int64_t Setup::memory_bytes(int worker) const {
  const int member = worker % members();
  const Paths& mine = *paths[worker / members()];
  const int64_t routes = mine.hop(0).pads ? parts * mine.rows(member)[0] : tokens * config.top_k;
  const int64_t kept = (std::ssize(placements) + 1) * routes *
                       (2 * transformer.hidden + 3 * config.expert_width) * 3 / 2;
  return parts * mine.bytes(member) + (kept + ReplicaRoom::floats(*this, member)) * kFloatBytes;
}

}  // namespace synclab::moe
