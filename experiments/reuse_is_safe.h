// Where `--reuse-times auto` may take the short cut of train/reused_times.h.
#pragma once

#include "experiments/model_options.h"
#include "experiments/sync_options.h"
#include "train/partition.h"

namespace synclab {

bool reuse_is_safe(const ModelChoice& model, const Partition& partition, const TrainOptions& train,
                   const SyncOptions& sync, const Topology& topology);

}  // namespace synclab
