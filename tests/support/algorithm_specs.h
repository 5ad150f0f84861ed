// Algorithms on the first ranks, in nodes of equal size.
#pragma once

#include "runtime/backends.h"

namespace synclab::testing {

inline AlgorithmSpec spec_of(Algorithm algorithm, int ranks, int ranks_per_node = 1,
                             Collective collective = Collective::all_reduce) {
  const Group group = Group::of_first(ranks);
  return {algorithm, collective, group, RankLayout(group, equal_nodes(ranks, ranks_per_node))};
}

}  // namespace synclab::testing
