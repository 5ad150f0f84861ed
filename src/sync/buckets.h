// Buckets: runs of whole tensors whose gradients travel together.
#pragma once

#include <vector>

#include "model/parameters.h"

namespace synclab {

// Bucket 0 is the one that backward completes first, at the end of the parameter array. A bucket
// closes once it holds `bytes` or more, so 0 gives a bucket to each tensor; with `whole_layers`,
// only where a layer begins.
std::vector<Range> make_buckets(const ParameterLayout& layout, int64_t bytes,
                                bool whole_layers = false);

// An eighth of the model, so that even a small one overlaps, but no more than DDP's 25 MiB.
int64_t default_bucket_bytes(const ParameterLayout& layout);

}  // namespace synclab
