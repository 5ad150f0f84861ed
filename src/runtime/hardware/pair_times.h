// Measures what a message costs between two ranks while nothing else goes on.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "comm/transport.h"
#include "network/topology.h"

namespace synclab {

// How long something of a size took.
struct Timing {
  int64_t bytes = 0;
  double time_s = 0;

  bool operator==(const Timing&) const = default;
};

// On rank 0: its times with a node mate and with a rank of another node, where there is one. Both
// ranks send at once, as they do in a collective.
struct PairTimes {
  std::vector<Timing> inside;
  std::vector<Timing> across;
  int ranks_per_node = 1;  // 1 too where nodes are not equal runs of consecutive ranks
  int ports_per_node = 1;  // how many such pairs' worth two nodes carry when all their ranks send
};

// Whether the last of these sizes, which rise by fours, took `enough_s` because of its bytes. On a
// busy machine any size can take that long, for want of a core.
bool shows_the_rate(std::span<const Timing> timings, double enough_s);

// Collective. Sizes rise by fours up to `largest_bytes`, or until they show the rate.
PairTimes time_pairs(Transport& transport, int64_t largest_bytes, double enough_s);

// Collective, and quick. On rank 0: the links that contention is measured against.
std::optional<Topology> measure_paths(Transport& transport);

}  // namespace synclab
