// The training loop. Every rank runs it; one that is no worker only serves.
#pragma once

#include <functional>

#include "model/data/dataset.h"
#include "record/recorder.h"
#include "train/parallel/activation_links.h"
#include "train/parallel/model_parallelism.h"
#include "train/parallel/parameter_groups.h"
#include "train/train_options.h"

namespace synclab {

struct TrainingJob {
  const Model& model;
  const Dataset& data;
  const ParameterGroups& parameter_groups;
  const TrainOptions& options;
  SyncChoice backend;
  ActivationLinks::MakeSum make_sum;    // for tensor parallelism, and a gradient norm on the device
  ModelParallelism* experts = nullptr;  // if the model has any

  std::function<void(int64_t done)> after_step;

  // On rank 0, with the last checkpoint.
  std::function<void(const Weights&)> use_result;
};

// Collective.
void train(Transport& transport, Recorder& recorder, const TrainingJob& job);

}  // namespace synclab
