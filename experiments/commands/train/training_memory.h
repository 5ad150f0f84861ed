// What each rank of a training run will allocate, from its options alone.
#pragma once

#include "experiments/options/model_options.h"
#include "experiments/options/sync_options.h"

namespace synclab {

MemoryRecord predict_memory(int rank, const ModelChoice& model,
                            const ParameterGroups& parameter_groups, const TrainOptions& train,
                            const SyncOptions& sync, const std::vector<int>& nodes, bool on_gpus);

using Changes = std::vector<std::pair<std::string, std::string>>;  // options and their values

// A few sets of options for which fits() holds, of those that leave the training itself as it is.
// fits() may refuse a set.
std::vector<std::string> find_ways_to_fit(const DeviceMesh& mesh, const TrainOptions& train,
                                          const std::function<bool(const Changes&)>& fits);

}  // namespace synclab
