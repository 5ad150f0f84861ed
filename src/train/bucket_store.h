// Stands between a model, which thinks in tensors, and its GradientSyncs, which think in buckets.
// Each call lets communication progress, and the time that takes is exposed time.
#pragma once

#include <map>
#include <vector>

#include "model/model.h"
#include "train/divergence.h"
#include "train/parallel/activation_links.h"
#include "train/sync_set.h"

namespace synclab {

class BucketStore final : public ParameterStore {
 public:
  BucketStore(Transport& transport, const Model& model, SyncSet& syncs, ActivationLinks& links);

  void begin_micro_batch(bool first, bool last);

  void approach(int layer, Phase phase) override;
  View acquire_weights(int tensor) override;
  const float* acquire(int tensor) override { return borrow(tensor).floats(); }
  void release(int tensor) override;
  Gradient acquire_gradient(int tensor) override;
  void release_gradient(int tensor) override;
  void recompute(const std::function<void()>& work) override {
    spans_.during({Activity::recompute}, std::cref(work));
  }

  // How long the compute stream was held up by the backend since the last call.
  double take_sync_s() { return in_sync_.take_s(); }

  DivergenceDetector& divergence() { return divergence_; }

 private:
  struct Home {
    GradientSync* sync = nullptr;  // none for another rank's tensor
    int bucket = 0;
    int64_t offset = 0;  // within the bucket
    int64_t count = 0;
  };

  Buffer borrow(int tensor);
  void progress();

  Context& context_;
  Device& device_;
  SpanLog& spans_;
  ElementType precision_;
  SyncSet& syncs_;
  ActivationLinks& links_;
  std::vector<Home> homes_;  // by tensor
  std::multimap<int, Home> sharded_layers_;
  std::map<int, Allocation> rounded_;  // by tensor, for a backend that knows only fp32
  bool first_ = true;
  bool last_ = true;
  Stopwatch in_sync_;
  DivergenceDetector divergence_;
};

}  // namespace synclab
