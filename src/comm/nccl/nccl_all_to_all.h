// NCCL's grouped sends and receives, as the baseline of token exchanges on GPUs.
#pragma once

#include "comm/all_to_all.h"

namespace synclab {

// All ranks call this together, each with its own group. Each member needs a GPU of its own.
std::unique_ptr<AllToAll> make_nccl_all_to_all(Transport& transport, const Group& group);

}  // namespace synclab
