// The training loop. Every rank runs it; one that is no worker only serves.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "model/data.h"
#include "model/model.h"
#include "record/recorder.h"
#include "train/gradient_sync.h"
#include "train/lateness.h"
#include "train/model_parallelism.h"

namespace synclab {

struct TrainOptions {
  int64_t steps = 0;
  Shape batch;  // over all workers
  int64_t micro_batches = 1;
  int64_t bucket_bytes = 0;
  int64_t local_steps = 1;
  Weights weights = seeded_weights(0);
  OptimizerOptions optimizer;
  Lateness lateness;

  Range samples_of(int part, int workers) const {
    return Range{0, batch.sequences}.part(part, workers);
  }

  // The most that one of `workers` has in its activations at once.
  Shape largest_micro_batch(int workers) const {
    return {ceil_div(ceil_div(batch.sequences, workers), micro_batches), batch.length};
  }
};

// A gradient-sync backend, ready to be set up for any gradient.
struct SyncChoice {
  std::string name;
  Group workers;
  std::function<std::unique_ptr<GradientSync>(SyncSetup)> make;  // collective
  ElementType wire = ElementType::f32;
};

// Collective. Calls after_step(steps done) between steps.
void train(Transport& transport, Recorder& recorder, const Model& model, const Dataset& data,
           const SyncChoice& backend, const TrainOptions& options,
           const std::function<void(int64_t)>& after_step, ModelParallelism* parallelism = nullptr);

}  // namespace synclab
