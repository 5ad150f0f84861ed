// A model's tensors, sorted by who holds them. Each holding is one gradient, which its workers sum.
//
// Under tensor parallelism a tensor that is not cut gets a part of its gradient on each slice, so
// its holding has the workers of all slices. Likewise for a table at both ends of a pipeline.
#pragma once

#include <vector>

#include "train/grid.h"
#include "transport/request.h"

namespace synclab {

struct Holding {
  ParameterLayout layout;
  Group workers;
  Channel channel = Channel::gradients;  // a worker has at most one holding on each
  int zero = 0;
  std::vector<Range> buckets;
  int64_t buckets_before = 0;  // of the holdings before it
};

class Partition {
 public:
  // It refers to `layout`. `bucket_bytes` is as for make_buckets(); `zero` is ZeRO's stage.
  Partition(const ParameterLayout& layout, Grid grid, int64_t bucket_bytes, int zero = 0);

  const Grid& grid() const { return grid_; }
  const std::vector<Holding>& holdings() const { return holdings_; }
  int64_t all_buckets() const { return all_buckets_; }

 private:
  Grid grid_;
  std::vector<Holding> holdings_;
  int64_t all_buckets_ = 0;
};

}  // namespace synclab
