// Handles to memory on the host or a device. A Buffer is a view; an Allocation owns.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "core/range.h"

namespace synclab {

enum class MemoryKind : uint8_t { host, device };

// From fp8 to bf16x128, an element is a block that stands for many values: a kernels::ScaledBlock,
// a kernels::SparseBlock, or 128 plain ones. Whatever cuts a buffer so leaves the blocks whole.
enum class ElementType : uint8_t {
  byte,
  f32,
  i32,
  bf16,
  fixed64,
  f64,
  f16,
  fp8,
  int8,
  sparse,
  f32x128,
  bf16x128
};

constexpr bool is_block(ElementType type) {
  return type >= ElementType::fp8 && type <= ElementType::bf16x128;
}

constexpr int64_t element_bytes(ElementType type) {
  constexpr std::array kBytes{1, 4, 4, 2, 8, 8, 2, 132, 132, 512, 512, 256};
  return kBytes[static_cast<int>(type)];
}

inline constexpr int64_t kFloatBytes = element_bytes(ElementType::f32);
inline constexpr int kNoArena = -1;

// As an arena: the transport sends this memory as messages even to a neighbour. The other side must
// say so too.
inline constexpr int kUnmapped = -2;

struct Buffer {
  std::byte* base = nullptr;  // the start of the allocation
  int64_t offset_bytes = 0;
  int64_t count = 0;
  ElementType type = ElementType::f32;
  MemoryKind kind = MemoryKind::host;
  int arena = kNoArena;  // which of the transport's arenas `base` is, so that peers can find it

  int64_t bytes() const { return count * element_bytes(type); }
  std::byte* data() const { return base + offset_bytes; }
  template <class T>
  T* as() const {
    return reinterpret_cast<T*>(data());
  }
  float* floats() const { return as<float>(); }
  int32_t* integers() const { return as<int32_t>(); }

  Buffer slice(Range range) const {
    Buffer part = *this;
    part.offset_bytes += range.begin * element_bytes(type);
    part.count = range.count;
    return part;
  }

  // The same bytes as elements of another type.
  Buffer as_type(ElementType other) const {
    Buffer same = *this;
    same.count = bytes() / element_bytes(other);
    same.type = other;
    return same;
  }

  // The bytes of host objects.
  template <class T>
  static Buffer of(std::span<T> objects) {
    return {.base = reinterpret_cast<std::byte*>(objects.data()),
            .count = static_cast<int64_t>(objects.size_bytes()),
            .type = ElementType::byte};
  }

  template <class T>
  static Buffer of_one(T& object) {
    return of(std::span(&object, 1));
  }
};

// A Buffer that keeps its memory alive.
struct Allocation : Buffer {
  std::shared_ptr<void> owner;
};

// Zeroed host memory on a cache line's boundary. Pages are committed when they are first touched.
Allocation allocate_host(int64_t count, ElementType type);

}  // namespace synclab
