// Cuts one allocation into arrays. With no allocation it only measures, so the same code says how
// much memory is needed and where everything lies.
#pragma once

#include "device/view.h"

namespace synclab {

class Carver {
 public:
  Carver() = default;
  explicit Carver(std::byte* memory) : memory_(memory, ElementType::byte) {}

  View take(int64_t count, ElementType type) {
    constexpr int64_t kAlignmentBytes = 256;
    const View start = memory_ + used_bytes_;
    used_bytes_ += round_up(count * element_bytes(type), kAlignmentBytes);
    return {start.data, type};
  }

  template <class T>
  T* take_array(int64_t count) {
    return take(count * int64_t{sizeof(T)}, ElementType::byte).as<T>();
  }
  float* take_floats(int64_t count) { return take_array<float>(count); }
  Carver take_part(int64_t bytes) { return Carver(take_array<std::byte>(bytes)); }

  int64_t used_bytes() const { return used_bytes_; }

 private:
  View memory_{nullptr, ElementType::byte};
  int64_t used_bytes_ = 0;
};

}  // namespace synclab
