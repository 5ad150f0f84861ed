// Which ranks work, which serve, and what share of the model each server holds.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "comm/group.h"

namespace synclab::ps {

enum class PlacementKind { colocated, dedicated, hybrid };

struct Placement {
  Group workers;
  Group servers;  // server i holds shard i

  // The servers that are no workers.
  Group dedicated() const;

  // The same servers for only some of the workers: those that work elsewhere drop out.
  Placement among(const Group& some) const;
};

// Colocated servers are workers too: by default all of them, and if fewer, evenly spread. Dedicated
// ones only serve: by default one, and the last ranks unless `server_ranks` lists them. Hybrid has
// such spare servers, and every worker serves as well.
Placement place(PlacementKind kind, int ranks, std::optional<int> shards,
                const std::vector<int>& server_ranks);

// `count` ranks, taken from the ends of the nodes in turn. `nodes` is by rank.
std::vector<int> spread_over_nodes(const std::vector<int>& nodes, int count);

// The servers' shares, in whole numbers. They are equal unless some servers work and some do not.
// `ports` is by rank, and says which ranks push as one.
std::vector<int64_t> shares(const Placement& placement, const std::vector<int>& ports);

}  // namespace synclab::ps
