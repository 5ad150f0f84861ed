// Moves a rank's share of the training state to and from a checkpoint.
#pragma once

#include <filesystem>

#include "train/checkpoint/checkpoint.h"
#include "train/sync_set.h"

namespace synclab {

// Over all ranks, each element is written once. `header` has no extents yet.
void save_state(Device& device, const SyncSet& syncs, std::span<const float> model_state,
                PartHeader header, const std::filesystem::path& path);

// The parameters are in place already: a backend starts from them as from any weights.
void load_moments(Device& device, const SyncSet& syncs, Checkpoint& checkpoint);

}  // namespace synclab
