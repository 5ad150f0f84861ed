// Memory for what routing decides the size of. It grows by half at a time, so soon it stays.
#pragma once

#include <vector>

#include "device/device.h"

namespace synclab::moe {

inline Buffer view_of(const void* array, int64_t bytes, MemoryKind kind) {
  return {.base = static_cast<std::byte*>(const_cast<void*>(array)),
          .count = bytes,
          .type = ElementType::byte,
          .kind = kind};
}

// Waits for the compute stream. It is for checks and traces, never for training itself.
template <class T>
std::vector<T> download(Device& device, const T* array, int64_t count) {
  std::vector<T> values(count);
  device.download(view_of(array, count * int64_t{sizeof(T)}, device.memory_kind()),
                  std::span(values));
  return values;
}

// What it held is lost when it must grow.
class GrowingBuffer {
 public:
  Buffer take(Device& device, int64_t count, ElementType type = ElementType::f32) {
    return take(device, count, [&](int64_t more) { return device.allocate(more, type); });
  }

  template <class T>
  Buffer take_bytes_of(Device& device, int64_t count) {
    return take(device, count * int64_t{sizeof(T)}, ElementType::byte);
  }

  template <class T>
  T* take_array(Device& device, int64_t count) {
    return take_bytes_of<T>(device, count).template as<T>();
  }

  // `table` must stay as it is until the stream has got here.
  template <class T>
  const T* upload(Device& device, Stream stream, const std::vector<T>& table) {
    const Buffer there = take_bytes_of<T>(device, std::ssize(table));
    device.copy(stream, view_of(table.data(), there.bytes(), MemoryKind::host), there);
    return there.as<T>();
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
