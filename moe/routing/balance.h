// Places and replicates the experts of a layer, so that the busiest rank has as little as possible.
#pragma once

#include <span>
#include <vector>

namespace synclab::moe {

struct BalanceOptions {
  int ranks = 1;
  int slots = 1;  // over all ranks, which share them evenly

  // Groups of consecutive experts stay whole, each in one node of consecutive ranks. The nodes
  // share the ranks and the groups evenly.
  int nodes = 1;
  int groups = 1;
};

struct Balanced {
  int layer = 0;
  std::vector<int> slots;          // the expert in each, rank by rank
  std::vector<double> rank_loads;  // an expert's copies share its load evenly
};

// No rank gets a second copy of an expert while another of its node has none.
Balanced balance(std::span<const double> loads, const BalanceOptions& options);

}  // namespace synclab::moe
