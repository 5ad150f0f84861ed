// A worker's part of each step: forward and backward over its micro-batches.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "train/bucket_store.h"
#include "train/parallel/reused_times.h"
#include "train/trainer.h"

namespace synclab {

class Worker {
 public:
  Worker(Transport& transport, const TrainingJob& job, SyncSet& syncs, ActivationLinks& links);

  void compute(Turn turn);

  // Adds the loss, and the waits inside compute(). The device must have caught up.
  void fill_in(StepRecord& record);

  // The sum of the losses of its share of the held-out tokens, with `done` steps behind it. Of the
  // workers that compute the same samples, all but one return 0.
  double evaluate(int64_t done);

 private:
  MicroBatch& micro_batch(int64_t number) {
    return *micro_batches_[number % micro_batches_.size()];
  }
  void forward(int64_t step, int64_t number);
  void backward(int64_t step, int64_t number);
  std::vector<int64_t> sizes_in_group(int64_t number) const;
  double layers_exposed_s();

  Context& context_;
  Device& device_;
  SpanLog& spans_;
  const TrainingJob& job_;
  const DeviceMesh& mesh_;
  MeshCoordinate coordinate_;
  bool runs_ahead_;
  bool is_stream_ordered_;
  ActivationLinks& links_;
  BucketStore store_;
  std::optional<ReusedTimes> reused_;
  std::vector<std::unique_ptr<MicroBatch>> micro_batches_;

  Range samples_;
  Batch batch_;
  bool is_ahead_ = false;  // the next step's first forward pass has been launched
};

}  // namespace synclab
