// Where `--reuse-times auto` may take the short cut of train/reused_times.h.
#pragma once

#include "experiments/options/model_options.h"
#include "experiments/options/sync_options.h"
#include "train/parallel/parameter_groups.h"

namespace synclab {

bool reuse_is_safe(const ModelChoice& model, const ParameterGroups& parameter_groups,
                   const TrainOptions& train, const SyncOptions& sync, const Topology& topology);

}  // namespace synclab
