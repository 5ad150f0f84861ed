// Memory for what routing decides the size of. It grows by half at a time, so soon it stays.
#pragma once

#include <vector>

#include "device/device.h"

namespace synclab::moe {

// What it held is lost when it must grow.
class GrowingBuffer {
 public:
  Buffer take(Device& device, int64_t count, ElementType type = ElementType::f32) {
    return take(device, count, [&](int64_t more) { return device.allocate(more, type); });
  }

  Buffer take_pinned(Device& device, int64_t bytes) {
    return take(device, bytes, [&](int64_t more) { return device.allocate_pinned(more); });
  }

 private:
  template <class Allocate>
  Buffer take(Device& device, int64_t count, Allocate allocate) {
    if (memory_.empty() || count > memory_.back().count) {
      // Freeing would wait for all of a GPU's work, which may be waiting for this rank.
      if (device.memory_kind() == MemoryKind::host) memory_.clear();
      memory_.push_back(allocate(count + count / 2 + 1));
    }
    return memory_.back().slice({0, count});
  }

  std::vector<Allocation> memory_;
};

}  // namespace synclab::moe
