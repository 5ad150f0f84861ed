// Deprecated; see train/parallel/parameter_groups.h.
#pragma once

#include "train/grid.h"
#include "train/parallel/parameter_groups.h"
#include "transport/request.h"

namespace synclab {

using Holding = ParameterGroup;

class Partition : public ParameterGroups {
 public:
  Partition(const ParameterLayout& layout, Grid grid, int64_t bucket_bytes, int zero = 0)
      : ParameterGroups(layout, grid, bucket_bytes, zero), grid_(std::move(grid)) {}

  const Grid& grid() const { return grid_; }
  const std::vector<Holding>& holdings() const { return groups(); }

 private:
  Grid grid_;
};

}  // namespace synclab
