// Stands between a model, which thinks in tensors, and its GradientSyncs, which think in buckets.
// Each call lets communication progress, and the time that takes is exposed time.
#pragma once

#include <map>
#include <vector>

#include "model/parameters.h"
#include "train/activation_links.h"
#include "train/divergence.h"
#include "train/sync_set.h"

namespace synclab {

class BucketStore final : public ParameterStore {
 public:
  BucketStore(Transport& transport, const ParameterLayout& layout, SyncSet& syncs,
              ActivationLinks& links);

  void begin_micro_batch(bool first, bool last);

  void approach(int layer, Phase phase) override;
  const float* acquire(int tensor) override;
  void release(int tensor) override;
  Gradient acquire_gradient(int tensor) override;
  void release_gradient(int tensor) override;

  // How long the compute stream was held up by the backend since the last call.
  double take_sync_s() { return in_sync_.take_s(); }

  Witness& witness() { return witness_; }

 private:
  struct Home {
    GradientSync* sync = nullptr;  // none for another rank's tensor
    int bucket = 0;
    int64_t offset = 0;  // within the bucket
  };

  void progress();

  Context& context_;
  SyncSet& syncs_;
  ActivationLinks& links_;
  std::vector<Home> homes_;  // by tensor
  std::multimap<int, Home> sharded_layers_;
  bool first_ = true;
  bool last_ = true;
  Stopwatch in_sync_;
  Witness witness_;
};

}  // namespace synclab
