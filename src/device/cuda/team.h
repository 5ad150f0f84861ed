// CUDA's team (see kernels/body.h): the threads of one block, each with a pack of four floats.
#pragma once

#include <cstdint>
#include <cstring>

#include "device/kernels/body.h"

namespace synclab::cuda {

struct Pack {
  float x, y, z, w;

  SYNCLAB_BODY Pack(float all) : x(all), y(all), z(all), w(all) {}
  SYNCLAB_BODY Pack(float a, float b, float c, float d) : x(a), y(b), z(c), w(d) {}

  template <class F>
  static SYNCLAB_BODY Pack each(Pack a, Pack b, F f) {
    return {f(a.x, b.x), f(a.y, b.y), f(a.z, b.z), f(a.w, b.w)};
  }

  friend SYNCLAB_BODY Pack operator+(Pack a, Pack b) {
    return {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w};
  }
  friend SYNCLAB_BODY Pack operator-(Pack a, Pack b) {
    return {a.x - b.x, a.y - b.y, a.z - b.z, a.w - b.w};
  }
  friend SYNCLAB_BODY Pack operator*(Pack a, Pack b) {
    return {a.x * b.x, a.y * b.y, a.z * b.z, a.w * b.w};
  }
  friend SYNCLAB_BODY Pack operator/(Pack a, Pack b) {
    return {a.x / b.x, a.y / b.y, a.z / b.z, a.w / b.w};
  }
  friend SYNCLAB_BODY Pack exp(Pack a) { return {expf(a.x), expf(a.y), expf(a.z), expf(a.w)}; }
  friend SYNCLAB_BODY Pack sqrt(Pack a) { return {sqrtf(a.x), sqrtf(a.y), sqrtf(a.z), sqrtf(a.w)}; }
  friend SYNCLAB_BODY Pack differs(Pack a, Pack b) {
    return each(a, b, [](float p, float q) { return p == q ? 0.0F : 1.0F; });
  }
};

// A whole pack on the 16-byte grid moves in one access. Others go float by float.
struct Cursor {
  int64_t index;
  int count;  // 1 to 4

  SYNCLAB_BODY bool is_wide(const float* first) const {
    return count == 4 && reinterpret_cast<uintptr_t>(first) % sizeof(float4) == 0;
  }

  SYNCLAB_BODY Pack load(const float* array) const {
    const float* p = array + index;
    if (is_wide(p)) {
      const float4 all = *reinterpret_cast<const float4*>(p);
      return {all.x, all.y, all.z, all.w};
    }
    return {p[0], count > 1 ? p[1] : 0, count > 2 ? p[2] : 0, count > 3 ? p[3] : 0};
  }

  SYNCLAB_BODY void store(float* array, Pack value) const {
    float* p = array + index;
    if (is_wide(p)) {
      store_wide(reinterpret_cast<float4*>(p), {value.x, value.y, value.z, value.w});
      return;
    }
    p[0] = value.x;
    if (count > 1) p[1] = value.y;
    if (count > 2) p[2] = value.z;
    if (count > 3) p[3] = value.w;
  }

  // A plain assignment would be merged with the narrow stores above, and split again.
  static SYNCLAB_BODY void store_wide(float4* to, float4 value) { __stwb(to, value); }

  template <class Combine>
  SYNCLAB_BODY float fold(float start, Pack value, Combine combine) const {
    start = combine(start, value.x);
    if (count > 1) start = combine(start, value.y);
    if (count > 2) start = combine(start, value.z);
    return count > 3 ? combine(start, value.w) : start;
  }
};

// Likewise for eight elements of any type.
struct AtEight {
  int64_t index;
  int count;  // 1 to 8

  SYNCLAB_BODY bool is_wide(const void* first) const {
    return count == 8 && reinterpret_cast<uintptr_t>(first) % sizeof(float4) == 0;
  }

  template <class T>
  SYNCLAB_BODY kernels::Eight<T> load(const T* array) const {
    const T* p = array + index;
    kernels::Eight<T> values{};
    if (is_wide(p)) {
      for (unsigned i = 0; i < sizeof values / sizeof(float4); ++i) {
        const float4 part = reinterpret_cast<const float4*>(p)[i];
        memcpy(values.at + i * sizeof part / sizeof(T), &part, sizeof part);
      }
      return values;
    }
    for (int i = 0; i < 8; ++i) {
      if (i < count) values.at[i] = p[i];
    }
    return values;
  }

  template <class T>
  SYNCLAB_BODY void store(T* array, kernels::Eight<T> values) const {
    T* p = array + index;
    if (is_wide(p)) {
      for (unsigned i = 0; i < sizeof values / sizeof(float4); ++i) {
        float4 part;
        memcpy(&part, values.at + i * sizeof part / sizeof(T), sizeof part);
        Cursor::store_wide(reinterpret_cast<float4*>(p) + i, part);
      }
      return;
    }
    for (int i = 0; i < 8; ++i) {
      if (i < count) p[i] = values.at[i];
    }
  }

  // A GPU does not fetch a line that it overwrites.
  template <class T>
  SYNCLAB_BODY void stream(T* array, kernels::Eight<T> values) const {
    store(array, values);
  }
};

inline constexpr int kWarp = 32;

template <int kThreads>
struct Team {
  template <class F>
  static SYNCLAB_BODY void for_each(int64_t count, F f) {
    visit(count, f);
    __syncthreads();
  }

  template <class F>
  static SYNCLAB_BODY void for_eights(int64_t count, F f) {
    for (int64_t i = 8 * int64_t{threadIdx.x}; i < count; i += 8 * kThreads) {
      f(AtEight{i, static_cast<int>(count - i < 8 ? count - i : 8)});
    }
    __syncthreads();
  }

  // Short rows would leave most threads idle, so all rows' packs are dealt out together.
  template <class F>
  static SYNCLAB_BODY void for_each(int64_t rows, int64_t count, F f) {
    const auto packs = static_cast<unsigned>((count + 3) / 4);
    for (unsigned i = threadIdx.x; i < rows * packs; i += kThreads) {
      f(int64_t{i / packs}, cursor(4 * int64_t{i % packs}, count));
    }
    __syncthreads();
  }

  template <class F>
  static SYNCLAB_BODY float sum(int64_t count, F f) {
    return reduce(count, f, 0, [](float a, float b) { return a + b; });
  }

  template <class F>
  static SYNCLAB_BODY float max(int64_t count, F f) {
    return reduce(count, f, -INFINITY, [](float a, float b) { return fmaxf(a, b); });
  }

  template <class F>
  static SYNCLAB_BODY void for_indices(int64_t count, F f) {
    for (int64_t i = threadIdx.x; i < count; i += kThreads) f(i);
    __syncthreads();
  }

  template <class F>
  static SYNCLAB_BODY int32_t count(int64_t among, F f) {
    int32_t found = 0;
    for (int64_t i = threadIdx.x; i < among; i += kThreads) found += f(i) ? 1 : 0;
    return join(found, 0, [](int32_t a, int32_t b) { return a + b; });
  }

  template <class F>
  static SYNCLAB_BODY int32_t find(int64_t among, F f) {
    auto i = static_cast<int32_t>(threadIdx.x);
    while (i < among && !f(i)) i += kThreads;
    const auto none = static_cast<int32_t>(among);
    return join(i < none ? i : none, none, [](int32_t a, int32_t b) { return a < b ? a : b; });
  }

  template <class F>
  static SYNCLAB_BODY void once(F f) {
    if (threadIdx.x == 0) f();
    __syncthreads();
  }

 private:
  static SYNCLAB_BODY Cursor cursor(int64_t index, int64_t count) {
    return {index, static_cast<int>(count - index < 4 ? count - index : 4)};
  }

  template <class F>
  static SYNCLAB_BODY void visit(int64_t count, F f) {
    for (int64_t i = 4 * int64_t{threadIdx.x}; i < count; i += 4 * kThreads) f(cursor(i, count));
  }

  template <class F, class Combine>
  static SYNCLAB_BODY float reduce(int64_t count, F f, float start, Combine combine) {
    float value = start;
    visit(count, [&](Cursor at) { value = at.fold(value, f(at), combine); });
    return join(value, start, combine);
  }

  // A butterfly in each warp, then the warps in order: every thread ends with the same bits.
  template <class T, class Combine>
  static SYNCLAB_BODY T join(T value, T start, Combine combine) {
    for (int distance = kWarp / 2; distance > 0; distance /= 2) {
      value = combine(value, __shfl_xor_sync(0xffffffff, value, distance));
    }
    if constexpr (kThreads > kWarp) {
      __shared__ T by_warp[kThreads / kWarp];  // NOLINT(modernize-avoid-c-arrays)
      if (threadIdx.x % kWarp == 0) by_warp[threadIdx.x / kWarp] = value;
      __syncthreads();
      value = start;
      for (const T part : by_warp) value = combine(value, part);
    }
    __syncthreads();
    return value;
  }
};

}  // namespace synclab::cuda
