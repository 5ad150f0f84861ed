// Attention from a device's own products and kernels, a tile of queries at a time. A tile's scores
// are all that is ever held, and those above the diagonal beyond it are never computed. The order
// of every sum is fixed, so it gives the same bits every time.
#pragma once

#include "device/device.h"

namespace synclab {

int64_t tiled_workspace_bytes(const AttentionShape& shape, bool on_gpu);

void tiled_attention(Device& device, Stream stream, const AttentionCall& call);

}  // namespace synclab
