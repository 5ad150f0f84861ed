// Recipes on the first ranks, in nodes of equal size.
#pragma once

#include "experiments/backends.h"

namespace synclab::testing {

inline Recipe recipe_of(Algorithm algorithm, int ranks, int ranks_per_node = 1,
                        Collective collective = Collective::all_reduce) {
  const Group group = Group::of_first(ranks);
  return {algorithm, collective, group, Seating(group, equal_nodes(ranks, ranks_per_node))};
}

}  // namespace synclab::testing
