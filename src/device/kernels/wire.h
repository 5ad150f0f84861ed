// The number formats in which values can travel, and the kernels that convert and add them.
#pragma once

#include <cstring>

#include "device/kernels/body.h"
#include "device/kernels/reduce.h"

namespace synclab::kernels {

// Each format has encode() from a float and decode() to one. A sum is made of wide() values, and
// narrow() stores it.

// The upper half of a float.
struct Bf16 {
  using Wide = float;
  static constexpr float kLimit = 0x1p127F;

  uint16_t bits;

  // Adding just under half of the part that is cut off, and the lowest bit that stays, rounds to
  // even. That could carry a NaN into the sign, so NaN is kept apart.
  static SYNCLAB_BODY Bf16 encode(float value) {
    uint32_t all = 0;
    memcpy(&all, &value, sizeof all);
    const uint32_t rounded = (all + 0x7fff + (all >> 16 & 1)) >> 16;
    return {static_cast<uint16_t>((all & 0x7fffffff) > 0x7f800000 ? 0x7fc0 : rounded)};
  }
  SYNCLAB_BODY float decode() const {
    const uint32_t all = uint32_t{bits} << 16;
    float value = 0;
    memcpy(&value, &all, sizeof all);
    return value;
  }

  static SYNCLAB_BODY Bf16 narrow(float sum) { return encode(sum); }
  SYNCLAB_BODY float wide() const { return decode(); }
};

// A whole number of units of 2^-40, which is far below Adam's epsilon. Sums of integers are the
// same in any order.
struct Fixed64 {
  using Wide = int64_t;
  static constexpr float kLimit = 0x1p23F;

  int64_t units;

  static SYNCLAB_BODY Fixed64 encode(float value) {
    return {fabsf(value) < kLimit ? llrintf(value * 0x1p40F) : 0};
  }
  SYNCLAB_BODY float decode() const { return static_cast<float>(units) * 0x1p-40F; }

  static SYNCLAB_BODY Fixed64 narrow(int64_t sum) { return {sum}; }
  SYNCLAB_BODY int64_t wide() const { return units; }
};

template <class Format>
struct Encode {
  const float* from = nullptr;
  Format* to = nullptr;
  int64_t count = 0;

  // Optional. If values are NaN, or not below `limit` in size, `misfit` becomes 1 + `first` + the
  // index of one of them.
  int64_t* misfit = nullptr;
  float limit = 0;
  int64_t first = 0;

  SYNCLAB_ANYWHERE int64_t items() const { return blocks(count); }

  template <class Team>
  SYNCLAB_BODY void operator()(Team team, int64_t block) const {
    const Encode k = *this;
    const int64_t start = block * kBlock;
    team.for_eights(block_size(count, block), [=](auto at) {
      const Eight<float> values = at.load(k.from + start);
      at.store(k.to + start, values.each([](float value) { return Format::encode(value); }));
      if (k.misfit == nullptr) return;
      int found = 0;
      for (int i = 0; i < 8; ++i) {
        const int here = fabsf(values.at[i]) < k.limit ? 0 : i + 1;
        found = here > found ? here : found;
      }
      if (found != 0) *k.misfit = k.first + start + at.index + found;
    });
  }
};

template <class Format>
struct Decode {
  const Format* from = nullptr;
  float* to = nullptr;
  int64_t count = 0;

  SYNCLAB_ANYWHERE int64_t items() const { return blocks(count); }

  template <class Team>
  SYNCLAB_BODY void operator()(Team team, int64_t block) const {
    const Format* in = from + block * kBlock;
    float* out = to + block * kBlock;
    team.for_eights(block_size(count, block), [=](auto at) {
      at.store(out, at.load(in).each([](Format value) { return value.decode(); }));
    });
  }
};

// Sum, in a format. The result is rounded once.
template <class Format>
struct SumAs {
  Arrays<const Format> inputs;
  Arrays<Format> outputs;
  int64_t count = 0;

  SYNCLAB_ANYWHERE int64_t items() const { return blocks(count); }

  template <class Team>
  SYNCLAB_BODY void operator()(Team team, int64_t block) const {
    const int64_t first = block * kBlock;
    team.for_eights(block_size(count, block), [&](auto at) {
      Eight<typename Format::Wide> sum{};
      for (int input = 0; input < inputs.size; ++input) {
        const Eight<Format> terms = at.load(inputs.at[input] + first);
        for (int i = 0; i < 8; ++i) sum.at[i] += terms.at[i].wide();
      }
      const auto result = sum.each([](typename Format::Wide all) { return Format::narrow(all); });
      for (int i = 0; i < outputs.size; ++i) at.store(outputs.at[i] + first, result);
    });
  }
};

}  // namespace synclab::kernels
