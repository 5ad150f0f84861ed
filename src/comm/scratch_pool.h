// Slots for messages on their way: to be reduced, or staged. The pool grows to what the callers'
// windows keep in flight and then allocates no more. The slot freed last is used first, while it is
// still in cache.
#pragma once

#include <algorithm>
#include <bit>
#include <functional>
#include <vector>

#include "device/buffer.h"

namespace synclab {

class ScratchPool {
 public:
  explicit ScratchPool(std::function<Allocation(int64_t bytes)> allocate)
      : allocate_(std::move(allocate)) {}

  int take(int64_t bytes) {
    const auto fits = std::find_if(free_.rbegin(), free_.rend(),
                                   [&](int slot) { return slots_[slot].count >= bytes; });
    if (fits != free_.rend()) {
      const int slot = *fits;
      free_.erase(std::next(fits).base());
      return slot;
    }
    const auto size = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(bytes)));
    slots_.push_back(allocate_(size));
    return static_cast<int>(slots_.size()) - 1;
  }

  // The slot as a buffer of the same count and type as `model`.
  Buffer view(int slot, const Buffer& model) const {
    Buffer buffer = static_cast<const Buffer&>(slots_[slot]);
    buffer.count = model.count;
    buffer.type = model.type;
    return buffer;
  }

  void give_back(int slot) { free_.push_back(slot); }

 private:
  std::function<Allocation(int64_t)> allocate_;
  std::vector<Allocation> slots_;
  std::vector<int> free_;
};

}  // namespace synclab
