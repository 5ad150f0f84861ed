// The options that train and bench share: which backends, on which ranks, and who is late.
#pragma once

#include <string>
#include <vector>

#include "experiments/experiment.h"
#include "train/trainer.h"

namespace synclab {

struct SyncOptions {
  Backends known;
  Backends chosen;
  SyncSettings settings;
  uint64_t seed = 0;
  Lateness lateness;
  std::vector<std::string> warnings;

  bool one_rank_a_gpu() const { return std::ranges::any_of(chosen, &Backend::one_rank_a_gpu); }
  SyncChoice bind(const Backend& backend, const Rank& rank) const;
};

// The backends of a comma list.
Backends choose_backends(std::string_view list, const Backends& backends);

Collective read_collective(Options& options);

// If one of several backends has dedicated servers, those ranks sit out the others, so that all
// are compared on the same workers.
SyncOptions read_sync_options(Options& options, const Backends& backends, int ranks);

}  // namespace synclab
