// --checkpoint and the options that go with it.
#pragma once

#include "experiments/cli/options.h"
#include "experiments/options/model_options.h"
#include "model/data/dataset.h"
#include "train/train_options.h"

namespace synclab {

CheckpointOptions read_checkpoint_options(Options& options, const TrainOptions& train,
                                          const ModelChoice& model, const Dataset& data);

}  // namespace synclab
