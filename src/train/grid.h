// Where each worker stands among the kinds of parallelism. Slices talk most, so they are
// neighbours; then come the replicas of a stage, and then the stages.
#pragma once

#include <algorithm>
#include <vector>

#include "model/partners.h"
#include "transport/group.h"

namespace synclab {

struct Grid {
  Group workers;
  int slices = 1;
  int stages = 1;
  int members = 1;  // so many consecutive replicas share one set of experts

  int replicas() const { return workers.size() / slices / stages; }
  bool cuts_model() const { return slices * stages * members > 1; }

  Position position_of(int worker) const {
    return {worker / slices % replicas(), worker / slices / replicas(), worker % slices};
  }
  int rank_at(Position at) const {
    return workers[(at.stage * replicas() + at.replica) * slices + at.slice];
  }

  // The workers that differ from `at` in one coordinate alone, which takes `count` values.
  Group line(Position at, int Position::*coordinate, int count) const {
    std::vector<int> ranks;
    for (at.*coordinate = 0; at.*coordinate < count; ++(at.*coordinate))
      ranks.push_back(rank_at(at));
    return Group(std::move(ranks));
  }

  // All workers, with the replicas of each stage and slice side by side.
  Group by_replica() const {
    std::vector<int> ranks;
    for (int cut = 0; cut < stages * slices; ++cut) {
      for (int replica = 0; replica < replicas(); ++replica)
        ranks.push_back(rank_at({replica, cut / slices, cut % slices}));
    }
    return Group(std::move(ranks));
  }

  // Under 1F1B, the micro-batches that a stage has begun and not finished, at most.
  int64_t under_way(int stage, int64_t micro_batches) const {
    return std::min<int64_t>(stages - stage, micro_batches);
  }
};

}  // namespace synclab
