// Deprecated; see train/parallel/device_mesh.h.
#pragma once

#include "model/partners.h"
#include "train/parallel/device_mesh.h"
#include "transport/group.h"

namespace synclab {

// As DeviceMesh.
struct Grid {
  Group workers;
  int slices = 1;
  int stages = 1;
  int members = 1;

  DeviceMesh mesh() const { return {workers, slices, stages, members}; }
  operator DeviceMesh() const { return mesh(); }

  int replicas() const { return mesh().dp_size(); }
  bool cuts_model() const { return mesh().cuts_model(); }
  Position position_of(int worker) const {
    const auto [replica, stage, slice] = mesh().coordinate_of(worker);
    return {replica, stage, slice};
  }
  int rank_at(Position at) const { return mesh().rank_at({at.replica, at.stage, at.slice}); }
  Group line(Position at, int Position::*coordinate, int count) const {
    std::vector<int> ranks;
    for (at.*coordinate = 0; at.*coordinate < count; ++(at.*coordinate))
      ranks.push_back(rank_at(at));
    return Group(std::move(ranks));
  }
  Group by_replica() const { return mesh().by_dp_rank(); }
  int64_t under_way(int stage, int64_t micro_batches) const {
    return mesh().under_way(stage, micro_batches);
  }
};

}  // namespace synclab
