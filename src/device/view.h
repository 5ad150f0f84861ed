// The address of an array and the type of its elements: what a layer holds in place of a float*.
#pragma once

#include "device/buffer.h"

namespace synclab {

struct View {
  std::byte* data = nullptr;
  ElementType type = ElementType::f32;

  View() = default;
  View(std::byte* start, ElementType its_type) : data(start), type(its_type) {}
  View(const Buffer& buffer) : data(buffer.data()), type(buffer.type) {}
  View(const float* floats) : data(reinterpret_cast<std::byte*>(const_cast<float*>(floats))) {}

  template <class T>
  T* as() const {
    return reinterpret_cast<T*>(data);
  }

  // So many elements further on. A view of nothing stays one.
  View operator+(int64_t elements) const {
    return {data == nullptr ? nullptr : data + elements * element_bytes(type), type};
  }

  Buffer buffer(int64_t count, MemoryKind kind) const {
    return {.base = data, .count = count, .type = type, .kind = kind};
  }
};

}  // namespace synclab
