// A rank's gradient syncs. The tensors that every worker has are one gradient. Under expert
// parallelism, each member's experts are another, summed over the workers that have those same
// experts. All go through the same backend, at the same time.
#pragma once

#include <list>
#include <optional>

#include "train/trainer.h"
#include "transport/control.h"

namespace synclab {

class SyncSet : public Interface {
 public:
  struct Part {
    int holder = kEveryWorker;
    ParameterLayout layout;
    std::unique_ptr<GradientSync> sync;
    int64_t buckets_before = 0;  // of all the other parts, on any rank
  };

  // Collective. A model with `parallelism` waits for other ranks itself, and gradients move on
  // then.
  SyncSet(Transport& transport, const ParameterLayout& layout, const SyncChoice& backend,
          const TrainOptions& options, const ModelParallelism* parallelism);
  ~SyncSet() override { transport_.in_background({}); }

  // Those that this rank works for or serves. The first is the one of every worker.
  const std::list<Part>& parts() const { return parts_; }
  GradientSync& common() const { return *parts_.front().sync; }
  int64_t all_buckets() const { return all_buckets_; }

  void begin_step(int64_t step);
  bool in_flight() const;
  void progress();

  // As GradientSync's. Collective when clipping, which goes by the norm of all parts.
  double finish_step();
  double take_update_s();

  // Collective. Of the copy of the model that this worker's group has.
  std::optional<uint64_t> checksum();

 private:
  Transport& transport_;
  int members_;
  std::list<Part> parts_;
  int64_t all_buckets_ = 0;
  std::vector<GradientSync*> open_;  // begun and not finished
  Control control_;
};

}  // namespace synclab
