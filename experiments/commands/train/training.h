// The parts of `synclab train` around the trainer. training.cpp puts them together.
#pragma once

#include <set>
#include <string>

#include "experiments/options/model_options.h"
#include "experiments/options/sync_options.h"
#include "model/data/dataset.h"

namespace synclab {

CheckpointOptions read_checkpoint_options(Options& options, const TrainOptions& train,
                                          const ModelChoice& model, const Dataset& data,
                                          const SyncOptions& sync);

// ---- A table that was recorded from a script.

// Makes its batch and its format the defaults, and refuses what needs our own optimiser.
void follow_recording(Options& options, const Recording& recording, const SyncOptions& sync);

// A warning if a worker's batch is not the recorded one.
std::optional<std::string> warn_of_scaling(const Recording& recording, const TrainOptions& train,
                                           int workers);

// ---- Memory and short cuts.

// What a rank will allocate, from the options alone.
MemoryRecord predict_memory(int rank, const ModelChoice& model,
                            const ParameterGroups& parameter_groups, const TrainOptions& train,
                            const SyncOptions& sync, const std::vector<int>& nodes, bool on_gpus);

using Changes = std::vector<std::pair<std::string, std::string>>;  // options and their values

// A few sets of options for which fits() holds, of those that leave the training itself as it is.
// fits() may refuse a set.
std::vector<std::string> find_ways_to_fit(const DeviceMesh& mesh, const TrainOptions& train,
                                          const std::function<bool(const Changes&)>& fits);

// Whether `--reuse-times auto` may take the short cut of train/parallel/reused_times.h.
bool reuse_is_safe(const ModelChoice& model, const ParameterGroups& parameter_groups,
                   const TrainOptions& train, const SyncOptions& sync, const Topology& topology);

// Refuses `--reuse-times groups`, that of moe/layer/first_group.h, unless all groups do the same.
void require_like_groups(const ModelChoice& model, const TrainOptions& train,
                         const SyncOptions& sync, const Topology& topology);

// Whether `--coarse-flows auto` may take that of sim/coarse_flows.h.
bool coarse_is_safe(const ModelChoice& model, const ParameterGroups& parameter_groups,
                    const SyncOptions& sync, const Topology& topology);

// ---- What the devices say of themselves, for the result file. All ranks make each call.

// The attributes `peak_flops_per_s` of all workers together, and `device_memory_bytes` of the
// smallest; neither if some worker's is not known.
void record_peaks(const Rank& rank, const Group& workers, ElementType precision);

// The attribute `attention`, and a warning from rank 0 for each new reason why cuDNN did not run.
class AttentionLog {
 public:
  AttentionLog(const Rank& rank, bool works, bool deterministic)
      : rank_(rank), works_(works), deterministic_(deterministic) {}

  void record();

 private:
  const Rank& rank_;
  bool works_;
  bool deterministic_;
  std::set<std::string> warned_;
};

}  // namespace synclab
