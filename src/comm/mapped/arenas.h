// Memory that neighbours can map: host memory through the fabric, device memory through CUDA IPC.
#pragma once

#include <span>
#include <vector>

#include "comm/context.h"
#include "comm/fabric.h"
#include "device/device.h"

namespace synclab {

struct Arena {
  Buffer mine;
  std::vector<Buffer> of_neighbours;  // their starts; null for one that cannot be mapped
};

class Arenas {
 public:
  // Collective, as are all the calls.
  Arenas(Context& context, Fabric& fabric, Device& device);

  // Zeroed memory of the device's kind. A neighbour of another kind is never mapped.
  Arena allocate(int64_t count, ElementType type, std::span<const int> neighbours);

  void close();

 private:
  Arena allocate_on_host(int64_t bytes, std::span<const int> neighbours);
  Arena allocate_on_device(int64_t bytes, std::span<const int> neighbours);

  Context& context_;
  Fabric& fabric_;
  Device& device_;
  std::vector<MemoryKind> kinds_;  // by rank
  int allocated_ = 0;
  std::vector<Allocation> own_;
  std::vector<Allocation> mapped_;
};

}  // namespace synclab
