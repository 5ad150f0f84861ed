// A model's tensors, sorted by who holds them. Each group is one gradient, which its workers sum.
//
// Under tensor parallelism a tensor that is not cut gets a part of its gradient on each
// tensor-parallel rank, so its group has the workers of all tensor-parallel ranks. Likewise for a
// table at both ends of a pipeline.
#pragma once

#include <vector>

#include "comm/request.h"
#include "train/parallel/device_mesh.h"

namespace synclab {

struct ParameterGroup {
  ParameterLayout layout;
  Group workers;
  Channel channel = Channel::gradients;  // a worker has at most one group on each
  int zero = 0;
  std::vector<Range> buckets;
  int64_t buckets_before = 0;  // of the groups before it
};

class ParameterGroups {
 public:
  // It refers to `layout`. `bucket_bytes` is as for make_buckets(); `zero` is ZeRO's stage.
  ParameterGroups(const ParameterLayout& layout, DeviceMesh mesh, int64_t bucket_bytes,
                  int zero = 0);

  const DeviceMesh& mesh() const { return mesh_; }
  const std::vector<ParameterGroup>& groups() const { return groups_; }
  int64_t all_buckets() const { return all_buckets_; }

 private:
  DeviceMesh mesh_;
  std::vector<ParameterGroup> groups_;
  int64_t all_buckets_ = 0;
};

}  // namespace synclab
