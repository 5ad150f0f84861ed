#include "train/bucket_store.h"

namespace synclab {

BucketStore::BucketStore(Transport& transport, const ParameterLayout& layout, SyncSet& syncs)
    : context_(transport.context()),
      syncs_(syncs),
      homes_(layout.tensors().size()),
      in_sync_(transport) {
  for (const SyncSet::Part& part : syncs.parts()) {
    const std::vector<Range>& buckets = part.sync->setup().buckets;
    auto bucket = static_cast<int>(buckets.size()) - 1;
    auto held = part.layout.tensors().begin();
    for (size_t tensor = 0; tensor < homes_.size(); ++tensor) {
      if (layout.tensors()[tensor].holder != part.holder) continue;
      const int64_t begin = held++->range.begin;
      if (begin >= buckets[bucket].end()) --bucket;
      homes_[tensor] = {part.sync.get(), bucket, begin - buckets[bucket].begin};
    }
  }
}

void BucketStore::progress() {
  if (syncs_.in_flight()) in_sync_.time([&] { syncs_.progress(); });
}

void BucketStore::begin_micro_batch(bool first, bool last) {
  first_ = first;
  last_ = last;
}

const float* BucketStore::acquire(int tensor) {
  context_.check_alive();
  const Home home = homes_[tensor];
  if (home.sync->is_away(home.bucket))
    in_sync_.time([&] { home.sync->acquire_parameters(home.bucket); });
  return home.sync->acquire_parameters(home.bucket).floats() + home.offset;
}

void BucketStore::release(int tensor) {
  homes_[tensor].sync->release_parameters(homes_[tensor].bucket);
  progress();
}

Gradient BucketStore::acquire_gradient(int tensor) {
  const Home home = homes_[tensor];
  return {home.sync->acquire_gradients(home.bucket).floats() + home.offset, !first_};
}

// Backward goes from the last tensor to the first, so a bucket is complete with its first tensor.
void BucketStore::release_gradient(int tensor) {
  const Home home = homes_[tensor];
  if (home.offset == 0) {
    in_sync_.time([&] { home.sync->release_gradients(home.bucket, last_); });
  } else {
    progress();
  }
}

}  // namespace synclab
