// Values in eight bits each, with a scale for every 128 of them (Dettmers and others, 2022).
#pragma once

#include "device/kernels/rows.h"

namespace synclab::kernels {

#ifdef __NVCC__
#define SYNCLAB_WHOLLY_UNROLLED _Pragma("unroll")
#else
#define SYNCLAB_WHOLLY_UNROLLED _Pragma("GCC unroll 32")
#endif

// A value is its code times the scale. The scale is NaN if any value was NaN or infinite. Byte b of
// word w has the code of value 32 b + w, so that vectors of any width pack them by shifts alone.
struct ScaledBlock {
  static constexpr int kValues = 128;
  static constexpr int kWords = kValues / 4;

  float scale;
  uint32_t words[kWords];  // NOLINT(modernize-avoid-c-arrays): std::array is not for device code
};

template <class From, class To>
SYNCLAB_BODY void copy_bits(const From& from, To& to) {
  static_assert(sizeof from == sizeof to);
  memcpy(&to, &from, sizeof to);
}

// Each format rounds floats, up to kLargest in size, to the nearest code, ties to even. to_codes()
// gives it in the highest byte of a word, where a sign is already, and from_codes() takes it in the
// lowest. Floats and Words are a team's Wide ones.
struct Int8 {
  static constexpr float kLargest = 127;

  // Added to 1.5 * 2^23, a float is rounded to a whole number, which stands in the lowest bits.
  template <class Floats, class Words>
  static SYNCLAB_BODY void to_codes(const Floats& values, Words& codes) {
    copy_bits(values + 0x1.8p23F, codes);
    codes <<= 24;
  }
  template <class Floats, class Words>
  static SYNCLAB_BODY void from_codes(const Words& codes, Floats& values) {
    copy_bits(codes ^ 0x4b400080, values);
    values -= 0x1.8p23F + 128;
  }
};

// E4M3 (Micikevicius and others, 2022): a sign, four bits of exponent and three of fraction.
struct Fp8 {
  static constexpr float kLargest = 448;
  static constexpr uint32_t kRebias = (127 - 7) << 3;

  // Added to a float 2^20 times as large, a size is rounded to three bits of fraction, and below
  // 2^-6 to units of 2^-9. With the code's exponent in that float's lowest bits, the sum ends in
  // the code.
  template <class Floats, class Words>
  static SYNCLAB_BODY void to_codes(const Floats& values, Words& codes) {
    Words bits;
    Floats size;
    Floats large;
    copy_bits(values, bits);
    const Words sign = bits & 0x80000000;
    copy_bits(bits & 0x7fffffff, size);
    bits &= 0x7f800000;
    bits = bits > 0x3c800000 ? bits : 0x3c800000;
    copy_bits(bits + (bits >> 20) + ((20 << 23) - kRebias - 8), large);
    copy_bits(size + large, bits);
    codes = bits << 24 | sign;
  }
  template <class Floats, class Words>
  static SYNCLAB_BODY void from_codes(const Words& codes, Floats& values) {
    const Words size = codes & 0x7f;
    Floats units;  // of 2^-9, which is the last place of 2^14
    Words small;
    copy_bits(size | 0x46800000, units);
    copy_bits(units - 0x1p14F, small);
    copy_bits((size < 8 ? small : (size + kRebias) << 20) | (codes & 0x80) << 24, values);
  }
};

// A lane's share of a block's values, in registers: on a CPU all, and on a GPU every 32nd.
template <class Team>
struct BlockValues {
  // NOLINTBEGIN(readability-redundant-typename): older compilers need it
  using Floats = typename Team::template Wide<float>;
  using Words = typename Team::template Wide<uint32_t>;
  // NOLINTEND(readability-redundant-typename)

  // NOLINTNEXTLINE(bugprone-sizeof-expression): on a GPU they are one type
  static constexpr int kWide = sizeof(Floats) / sizeof(float);
  static constexpr int kStride = kWide == 1 ? ScaledBlock::kWords : kWide;
  static constexpr int kParts = ScaledBlock::kValues / kStride;
  static constexpr int kPartsAByte = kParts / 4;

  Floats at[kParts];  // NOLINT(modernize-avoid-c-arrays)

  template <class F>
  static SYNCLAB_BODY void for_parts(F f) {
    SYNCLAB_WHOLLY_UNROLLED
    for (int part = 0; part < kParts; ++part) f(part, part * kStride + Team::lane());
  }

  // Those from `count` on read as zero, and are not written.
  template <class T>
  SYNCLAB_BODY void read(const T* values, int64_t count) {
    if (std::is_same_v<T, float> && count == ScaledBlock::kValues)
      return for_parts([&](int part, int i) { memcpy(&at[part], values + i, sizeof at[part]); });
    for_parts([&](int part, int first) {
      float some[kWide];  // NOLINT(modernize-avoid-c-arrays)
      for (int i = 0; i < kWide; ++i) some[i] = first + i < count ? as_float(values[first + i]) : 0;
      copy_bits(some, at[part]);
    });
  }
  template <class T>
  SYNCLAB_BODY void write(T* values, int64_t count) const {
    if (std::is_same_v<T, float> && count == ScaledBlock::kValues)
      return for_parts([&](int part, int i) { memcpy(values + i, &at[part], sizeof at[part]); });
    for_parts([&](int part, int first) {
      float some[kWide];  // NOLINT(modernize-avoid-c-arrays)
      copy_bits(at[part], some);
      for (int i = 0; i < kWide && first + i < count; ++i)
        values[first + i] = from_float<T>(some[i]);
    });
  }

  template <class Format>
  SYNCLAB_BODY void add(const ScaledBlock& block, float sign = 1) {
    const float scale = sign * block.scale;
    for_parts([&](int part, int i) {
      Words words;
      Floats term;
      memcpy(&words, block.words + i % ScaledBlock::kWords, sizeof words);
      Format::from_codes(words >> 8 * (part / kPartsAByte) & 0xff, term);
      at[part] += term * scale;
    });
  }

  // It keeps 16 bits, so that a code times it is exact. Two ranks that add the same two blocks in
  // either order then get the same bits, also where multiply and add are fused.
  template <class Format>
  SYNCLAB_BODY float find_scale() const {
    Words sizes{};  // as whole numbers, among which NaN is the largest
    for_parts([&](int part, int /*i*/) {
      Words bits;
      copy_bits(at[part], bits);
      bits &= 0x7fffffff;
      sizes = bits > sizes ? bits : sizes;
    });
    uint32_t by_lane[kWide];  // NOLINT(modernize-avoid-c-arrays)
    copy_bits(sizes, by_lane);
    uint32_t largest = 0;
    for (const uint32_t size : by_lane) largest = size > largest ? size : largest;
    largest = Team::largest(largest);

    float scale = 0;
    uint32_t bits = 0;
    copy_bits(largest, scale);
    copy_bits(scale / Format::kLargest, bits);
    bits = bits < 0x800000 ? 0x800000 : bits & ~0xffU;  // its inverse is finite
    copy_bits(largest >= 0x7f800000 ? 0x7fc00000 : bits, scale);
    return scale;
  }

  template <class Format>
  SYNCLAB_BODY void encode(float scale, ScaledBlock& block) const {
    const float inverse = 1 / scale;
    Words words[kPartsAByte] = {};  // NOLINT(modernize-avoid-c-arrays)
    for_parts([&](int part, int i) {
      Words codes;
      Format::to_codes(at[part] * inverse, codes);
      words[part % kPartsAByte] = words[part % kPartsAByte] >> 8 | codes;
      if (part / kPartsAByte == 3)
        memcpy(block.words + i % ScaledBlock::kWords, &words[part % kPartsAByte], sizeof codes);
    });
    Team::once([&] { block.scale = scale; });
  }
};

// An item of the kernels below is a run of blocks. Their kColumns make a GPU's team one warp.
inline constexpr int64_t kBlocksAnItem = 32;

template <class F>
SYNCLAB_BODY void for_blocks(int64_t count, int64_t item, F f) {
  for (int64_t i = 0; i < block_size(count, item, kBlocksAnItem); ++i) f(item * kBlocksAnItem + i);
}

// Of `rows` rows with `length` values, each of which begins a new block.
template <class Format, class T = float>
struct EncodeBlocks {
  static constexpr int64_t kColumns = ScaledBlock::kValues;

  const T* from = nullptr;
  ScaledBlock* to = nullptr;
  int64_t rows = 1;
  int64_t length = 0;
  float* error = nullptr;  // optional out, and may be `from`: what the rounding has left

  SYNCLAB_ANYWHERE int64_t size() const { return rows * blocks(length, kColumns); }
  SYNCLAB_ANYWHERE int64_t items() const { return blocks(size(), kBlocksAnItem); }

  // A scale is the end of a long chain of instructions, for which a CPU would wait. So it finds
  // several, and then reads their values again from its cache. A GPU has other warps to run.
  template <class Team>
  SYNCLAB_BODY void operator()(Team /*team*/, int64_t item) const {
    using Values = BlockValues<Team>;
    constexpr int64_t kAtATime = Values::kWide == 1 ? 1 : 8;
    const EncodeBlocks k = *this;
    const int64_t end = item * kBlocksAnItem + block_size(size(), item, kBlocksAnItem);
    for (int64_t begin = item * kBlocksAnItem; begin < end; begin += kAtATime) {
      float scales[kAtATime] = {};  // NOLINT(modernize-avoid-c-arrays)
      for (int i = 0; i < kAtATime && begin + i < end; ++i) {
        k.template with_block<Values>(begin + i,
                                      [&](Values& values, int64_t /*first*/, int64_t /*count*/) {
                                        scales[i] = values.template find_scale<Format>();
                                      });
      }
      for (int i = 0; i < kAtATime && begin + i < end; ++i) {
        k.template with_block<Values>(begin + i, [&](Values& values, int64_t first, int64_t count) {
          values.template encode<Format>(scales[i], k.to[begin + i]);
          if (k.error == nullptr) return;
          values.template add<Format>(k.to[begin + i], -1);
          values.write(k.error + first, count);
        });
      }
    }
  }

  // Calls f(values, first, count). A whole block has code of its own, which keeps it in registers.
  template <class Values, class F>
  SYNCLAB_BODY void with_block(int64_t block, F f) const {
    const int64_t a_row = blocks(length, kColumns);
    const int64_t row = rows == 1 ? 0 : block / a_row;
    const int64_t first = row * length + (block - row * a_row) * kColumns;
    const auto read = [&](int64_t count) {
      Values values;
      values.read(from + first, count);
      f(values, first, count);
    };
    const int64_t count = block_size(length, block - row * a_row, kColumns);
    count == kColumns ? read(kColumns) : read(count);
  }
};

// to = [to +] the terms, added from left to right.
template <class Format>
struct AddBlocks {
  static constexpr int64_t kColumns = ScaledBlock::kValues;

  Arrays<const ScaledBlock> terms;
  float* to = nullptr;
  int64_t count = 0;  // of values
  bool adds = false;

  SYNCLAB_ANYWHERE int64_t size() const { return blocks(count, kColumns); }
  SYNCLAB_ANYWHERE int64_t items() const { return blocks(size(), kBlocksAnItem); }

  template <class Team>
  SYNCLAB_BODY void operator()(Team /*team*/, int64_t item) const {
    for_blocks(size(), item, [&](int64_t block) {
      float* out = to + block * kColumns;
      BlockValues<Team> sum{};
      if (adds) sum.read(out, block_size(count, block, kColumns));
      for (int i = 0; i < terms.size; ++i) sum.template add<Format>(terms.at[i][block]);
      sum.write(out, block_size(count, block, kColumns));
    });
  }
};

// Sum, of blocks: it adds in fp32, and encodes the result with a new scale.
template <class Format>
struct SumBlocks {
  static constexpr int64_t kColumns = ScaledBlock::kValues;

  Arrays<const ScaledBlock> inputs;
  Arrays<ScaledBlock> outputs;
  int64_t count = 0;  // of blocks

  SYNCLAB_ANYWHERE int64_t items() const { return blocks(count, kBlocksAnItem); }

  template <class Team>
  SYNCLAB_BODY void operator()(Team /*team*/, int64_t item) const {
    for_blocks(count, item, [&](int64_t block) {
      BlockValues<Team> sum{};
      for (int i = 0; i < inputs.size; ++i) sum.template add<Format>(inputs.at[i][block]);
      const float scale = sum.template find_scale<Format>();
      for (int i = 0; i < outputs.size; ++i)
        sum.template encode<Format>(scale, outputs.at[i][block]);
    });
  }
};

// Each row that a link leads to is decoded into the same row of `to`.
template <class Format, class T>
struct DecodeRows {
  static constexpr int64_t kColumns = ScaledBlock::kValues;

  const ScaledBlock* from = nullptr;
  T* to = nullptr;
  const RowLink* links = nullptr;
  int64_t rows = 0;  // with one link each
  int64_t length = 0;

  SYNCLAB_ANYWHERE int64_t items() const { return rows; }

  template <class Team>
  SYNCLAB_BODY void operator()(Team /*team*/, int64_t link) const {
    const int64_t a_row = blocks(length, kColumns);
    for (int64_t block = 0; links[link].array != kNone && block < a_row; ++block) {
      BlockValues<Team> values{};
      values.template add<Format>(from[row_offset(links[link].row, a_row) + block]);
      values.write(to + row_offset(links[link].row, length) + block * kColumns,
                   block_size(length, block, kColumns));
    }
  }
};

}  // namespace synclab::kernels
