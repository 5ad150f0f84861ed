#include "train/bucket_store.h"

namespace synclab {

BucketStore::BucketStore(Transport& transport, const ParameterLayout& layout, GradientSync& sync)
    : context_(transport.context()), sync_(sync), in_sync_(transport) {
  const std::vector<Range>& buckets = sync.setup().buckets;
  auto bucket = static_cast<int>(buckets.size()) - 1;
  for (const Tensor& tensor : layout.tensors()) {
    if (tensor.range.begin >= buckets[bucket].end()) --bucket;
    homes_.push_back({bucket, tensor.range.begin - buckets[bucket].begin});
  }
}

void BucketStore::progress() {
  if (sync_.in_flight()) in_sync_.time([&] { sync_.progress(); });
}

void BucketStore::begin_micro_batch(bool first, bool last) {
  first_ = first;
  last_ = last;
}

const float* BucketStore::acquire(int tensor) {
  context_.check_alive();
  const Home home = homes_[tensor];
  if (sync_.is_away(home.bucket)) in_sync_.time([&] { sync_.acquire_parameters(home.bucket); });
  return sync_.acquire_parameters(home.bucket).floats() + home.offset;
}

void BucketStore::release(int tensor) {
  sync_.release_parameters(homes_[tensor].bucket);
  progress();
}

Gradient BucketStore::acquire_gradient(int tensor) {
  return {sync_.acquire_gradients(homes_[tensor].bucket).floats() + homes_[tensor].offset, !first_};
}

// Backward goes from the last tensor to the first, so a bucket is complete with its first tensor.
void BucketStore::release_gradient(int tensor) {
  const Home home = homes_[tensor];
  if (home.offset == 0) {
    in_sync_.time([&] { sync_.release_gradients(home.bucket, last_); });
  } else {
    progress();
  }
}

}  // namespace synclab
