#include "sync/buckets.h"

#include <algorithm>

namespace synclab {

std::vector<Range> make_buckets(const ParameterLayout& layout, int64_t bytes, bool whole_layers) {
  const std::vector<Tensor>& tensors = layout.tensors();
  std::vector<Range> buckets;
  bool open = false;
  for (size_t i = tensors.size(); i-- > 0;) {
    const Range tensor = tensors[i].range;
    if (!open) buckets.emplace_back();
    buckets.back() = {tensor.begin, buckets.back().count + tensor.count};
    open = buckets.back().count * kFloatBytes < bytes ||
           (whole_layers && i > 0 && tensors[i - 1].layer == tensors[i].layer);
  }
  return buckets;
}

int64_t default_bucket_bytes(const ParameterLayout& layout) {
  return std::min<int64_t>(layout.count() * kFloatBytes / 8, 25 << 20);
}

}  // namespace synclab
