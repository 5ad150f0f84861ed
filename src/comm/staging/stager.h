// Copies between device memory and pinned host slots, for whatever cannot take device memory. The
// copies run on their own streams, beside computation and each other, and are timed.
#pragma once

#include <utility>

#include "comm/scratch_pool.h"
#include "device/device.h"

namespace synclab {

class Stager {
 public:
  struct Slot {
    int index = -1;
    Buffer host;
  };
  struct Copy {
    Event start;
    Event end;
  };

  explicit Stager(Device& device)
      : device_(device),
        slots_([&device](int64_t bytes) { return device.allocate_pinned(bytes); }) {}

  Slot take_slot(const Buffer& like) {
    const int index = slots_.take(like.bytes());
    return {index, slots_.view(index, like)};
  }
  void give_back(const Slot& slot) { slots_.give_back(slot.index); }

  // Copies of one direction finish in the order in which they start.
  Copy start(const Buffer& from, const Buffer& to) {
    const Stream stream = to.kind == MemoryKind::host ? Stream::to_host : Stream::to_device;
    const Event start = device_.record(stream);
    device_.copy(stream, from, to);
    return {start, device_.record(stream)};
  }

  // Not to be asked again once it has said yes.
  bool finished(const Copy& copy) {
    if (!device_.reached(copy.end)) return false;
    seconds_ += device_.time_of(copy.end).value_or(0) - device_.time_of(copy.start).value_or(0);
    return true;
  }

  // The time of the copies that have finished since the last call.
  double take_s() { return std::exchange(seconds_, 0); }

 private:
  Device& device_;
  ScratchPool slots_;
  double seconds_ = 0;
};

}  // namespace synclab
