#include "train/bucket_store.h"

#include "device/formats.h"

namespace synclab {

BucketStore::BucketStore(Transport& transport, const Model& model, SyncSet& syncs,
                         ActivationLinks& links)
    : context_(transport.context()),
      device_(transport.device()),
      spans_(transport.spans()),
      precision_(model.precision()),
      syncs_(syncs),
      links_(links),
      homes_(model.layout().tensors().size()),
      in_sync_(transport),
      divergence_(transport, syncs) {
  for (const auto& [group, sync] : syncs.parts()) {
    const std::vector<Tensor>& tensors = group.layout.tensors();
    auto bucket = static_cast<int>(group.buckets.size()) - 1;
    for (size_t i = 0; i < tensors.size(); ++i) {
      const int64_t begin = tensors[i].range.begin;
      if (begin >= group.buckets[bucket].end()) --bucket;
      const Home home{sync.get(), bucket, begin - group.buckets[bucket].begin,
                      tensors[i].range.count};
      homes_[group.layout.numbers()[i]] = home;
      if (group.zero >= 2 && (i == 0 || tensors[i].layer != tensors[i - 1].layer))
        sharded_layers_.emplace(tensors[i].layer, home);
    }
  }
}

void BucketStore::progress() {
  if (syncs_.in_flight()) in_sync_.time([&] { syncs_.progress(); });
  links_.progress();
}

void BucketStore::begin_micro_batch(bool first, bool last) {
  first_ = first;
  last_ = last;
}

void BucketStore::approach(int layer, Phase phase) {
  for (auto [entry, end] = sharded_layers_.equal_range(layer); entry != end; ++entry) {
    const Home home = entry->second;
    in_sync_.time([&] { home.sync->approach(home.bucket, phase); });
  }
}

View BucketStore::acquire_weights(int tensor) {
  const Buffer weights = borrow(tensor);
  if (weights.type == precision_) return weights;
  Allocation& rounded = rounded_[tensor];
  if (rounded.count == 0) rounded = device_.allocate(weights.count, precision_);
  convert(device_, Stream::compute, weights, rounded);
  return rounded;
}

Buffer BucketStore::borrow(int tensor) {
  context_.check_alive();
  const Home home = homes_[tensor];
  if (home.sync->is_away(home.bucket))
    in_sync_.time([&] { home.sync->acquire_parameters(home.bucket); });
  return home.sync->acquire_parameters(home.bucket).slice({home.offset, home.count});
}

void BucketStore::release(int /*tensor*/) { progress(); }

Gradient BucketStore::acquire_gradient(int tensor) {
  const Home home = homes_[tensor];
  const bool keeps = home.sync->keeps_gradients();
  if (!keeps) in_sync_.time([&] { home.sync->acquire_gradients(home.bucket); });
  return {home.sync->acquire_gradients(home.bucket).floats() + home.offset, keeps && !first_};
}

// Backward goes from the last tensor to the first, so a bucket is complete with its first tensor.
void BucketStore::release_gradient(int tensor) {
  const Home home = homes_[tensor];
  if (home.sync == nullptr) return;
  if (tensor == divergence_.tensor()) divergence_.look(acquire_gradient(tensor).data);
  if (home.offset == 0) {
    in_sync_.time([&] { home.sync->release_gradients(home.bucket, last_); });
  } else {
    progress();
  }
}

}  // namespace synclab
