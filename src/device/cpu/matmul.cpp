// The blocking follows Goto and van de Geijn: a tile of C lives in registers, a strip of A in L1
// and a block of B in L2, both copied first into the order in which the tile reads them.
#include "device/cpu/matmul.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "device/cpu/team.h"

namespace synclab::cpu {
namespace {

#if defined(__AVX512F__) || defined(__aarch64__)
constexpr int kTilePacks = 4;  // 24 sums in 32 registers
#else
constexpr int kTilePacks = 2;  // 12 sums in 16 registers
#endif
constexpr int64_t kTileRows = 6;
constexpr int64_t kTileColumns = int64_t{kTilePacks} * Pack::kWidth;
constexpr int64_t kDepth = 192;
constexpr int64_t kBlockRows = 1020;
constexpr int64_t kBlockFloats = 24 << 10;  // of B
constexpr int64_t kLineFloats = 16;
constexpr int64_t kSumColumns = 16 * Matmul::kGrain;

// Part of a matrix as it lies in memory: `lines` runs of `length` elements.
template <class Pointer>
struct PatchOf {
  Pointer data{};
  int64_t stride = 0;
  int64_t lines = 0;
  int64_t length = 0;
};
using Patch = PatchOf<const float*>;
using StoredPatch = PatchOf<View>;

StoredPatch patch_of(const MatrixView& matrix, int64_t index, Range rows, Range columns) {
  if (matrix.transposed) std::swap(rows, columns);
  return {
      matrix.values + (index * matrix.batch_stride + rows.begin * matrix.stride + columns.begin),
      matrix.stride, rows.count, columns.count};
}

template <class From, class To>
void convert_lines(const From* from, int64_t from_stride, To* to, int64_t to_stride, int64_t lines,
                   int64_t length) {
  Team::for_each(lines, length, [&](int64_t line, auto at) {
    at.store(to + line * to_stride, at.load(from + line * from_stride));
  });
}

// A product of two bf16 is exact in fp32, so they are multiplied as floats, in `room`.
Patch as_floats(const StoredPatch& patch, float* room) {
  const auto& [data, stride, lines, length] = patch;
  if (data.type == ElementType::f32) return {data.as<float>(), stride, lines, length};
  convert_lines(data.as<kernels::Bf16>(), stride, room, length, lines, length);
  return {room, length, lines, length};
}

// Asks for a patch a few cache lines at a time, spread over the tiles that come before its use.
class Prefetcher {
 public:
  Prefetcher(const StoredPatch& patch, int64_t calls)
      : patch_{patch.data.data, patch.stride * element_bytes(patch.data.type), patch.lines,
               patch.length * element_bytes(patch.data.type)},
        burst_(ceil_div(patch_.lines * ceil_div(patch_.length, kLineBytes), calls)) {}

  void some() {
    for (int64_t i = 0; i < burst_ && line_ < patch_.lines; ++i) {
      __builtin_prefetch(patch_.data + line_ * patch_.stride + at_, 0, 2);
      at_ += kLineBytes;
      if (at_ >= patch_.length) {
        at_ = 0;
        ++line_;
      }
    }
  }

 private:
  static constexpr int64_t kLineBytes = kLineFloats * kFloatBytes;

  PatchOf<const std::byte*> patch_;
  int64_t burst_;
  int64_t line_ = 0;
  int64_t at_ = 0;
};

// Cuts a patch across its lines into strips of [lines, kStrip], padded with zeros.
// It goes a few lines at a time: strips are a multiple of 4 KiB apart, and so are lines, so going
// all the way along either would keep hitting one set of the cache.
template <int64_t kStrip>
void pack_across(const Patch& from, float* to) {
  constexpr int64_t kLinesAtOnce = 4;
  const int64_t whole = from.length / kStrip * kStrip;
  for (int64_t first = 0; first < from.lines; first += kLinesAtOnce) {
    const int64_t end = std::min(first + kLinesAtOnce, from.lines);
    for (int64_t at = 0; at < whole; at += kStrip) {
      for (int64_t line = first; line < end; ++line) {
        std::memcpy(to + at * from.lines + line * kStrip, from.data + line * from.stride + at,
                    kStrip * sizeof(float));
      }
    }
  }
  for (int64_t line = 0; whole < from.length && line < from.lines; ++line) {
    float* out = to + whole * from.lines + line * kStrip;
    std::fill(std::copy_n(from.data + line * from.stride + whole, from.length - whole, out),
              out + kStrip, 0.0F);
  }
}

// The same strips of B, from a patch that holds B's transpose.
void pack_transposing(const Patch& from, float* to) {
  for (int64_t line = 0; line < round_up(from.lines, kTileColumns); line += Pack::kWidth) {
    float* out = to + line / kTileColumns * kTileColumns * from.length + line % kTileColumns;
    int64_t at = 0;
    for (; line + Pack::kWidth <= from.lines && at + Pack::kWidth <= from.length;
         at += Pack::kWidth) {
      Pack::transpose(from.data + line * from.stride + at, from.stride, out + at * kTileColumns,
                      kTileColumns);
    }
    for (; at < from.length; ++at) {
      for (int64_t i = 0; i < Pack::kWidth; ++i) {
        const bool inside = line + i < from.lines;
        out[at * kTileColumns + i] = inside ? from.data[(line + i) * from.stride + at] : 0;
      }
    }
  }
}

// Rows of A stay rows, kDepth apart: a tile reads A one float at a time, so needs no transpose.
void pack_rows(const Patch& from, float* to) {
  for (int64_t line = 0; line < from.lines; ++line) {
    std::copy_n(from.data + line * from.stride, from.length, to + line * kDepth);
  }
}

struct Target {
  float* data;
  int64_t stride;
  int64_t rows;
  int64_t columns;
  bool accumulate;
};

template <bool kTransposedA, int64_t kPacks, int64_t kRows>
[[gnu::noinline]] void multiply_tile(const float* a, const float* b, int64_t depth, float* c,
                                     int64_t stride, bool accumulate) {
  std::array<std::array<Pack, kPacks>, kRows> sums;
#pragma GCC unroll 8
  for (int64_t i = 0; i < kRows; ++i) {
    sums[i].fill(0.0F);
    for (int64_t j = 0; j < kPacks * Pack::kWidth; j += kLineFloats)
      __builtin_prefetch(c + i * stride + j, 1);
  }
#pragma GCC unroll 4
  for (int64_t p = 0; p < depth; ++p) {
#pragma GCC unroll 8
    for (int64_t i = 0; i < kRows; ++i) {
      const Pack factor = kTransposedA ? a[p * kTileRows + i] : a[i * kDepth + p];
#pragma GCC unroll 8
      for (int64_t j = 0; j < kPacks; ++j) {
        const Pack row = Pack::load(b + p * kTileColumns + j * Pack::kWidth);
        sums[i][j] = multiply_add(factor, row, sums[i][j]);
      }
    }
  }
#pragma GCC unroll 8
  for (int64_t i = 0; i < kRows; ++i) {
#pragma GCC unroll 8
    for (int64_t j = 0; j < kPacks; ++j) {
      float* out = c + i * stride + j * Pack::kWidth;
      (accumulate ? sums[i][j] + Pack::load(out) : sums[i][j]).store(out);
    }
  }
}

template <bool kTransposedA, int64_t kPacks>
constexpr std::array kTileOfRows{
    multiply_tile<kTransposedA, kPacks, 1>, multiply_tile<kTransposedA, kPacks, 2>,
    multiply_tile<kTransposedA, kPacks, 3>, multiply_tile<kTransposedA, kPacks, 4>,
    multiply_tile<kTransposedA, kPacks, 5>, multiply_tile<kTransposedA, kPacks, kTileRows>};

template <bool kTransposedA>
void multiply_block(const float* a, const float* b, int64_t depth, const Target& c,
                    const StoredPatch& next_b) {
  Prefetcher next(next_b, ceil_div(c.rows, kTileRows) * ceil_div(c.columns, kTileColumns));
  for (int64_t i = 0; i < c.rows; i += kTileRows) {
    const float* strip = a + i * (kTransposedA ? depth : kDepth);
    const int64_t rows = std::min(kTileRows, c.rows - i);
    for (int64_t j = 0; j < c.columns; j += kTileColumns) {
      next.some();
      float* out = c.data + i * c.stride + j;
      const bool is_narrow = c.columns - j <= kTileColumns / 2;  // as a head of attention can be
      const auto tile = is_narrow ? kTileOfRows<kTransposedA, kTilePacks / 2>[rows - 1]
                                  : kTileOfRows<kTransposedA, kTilePacks>[rows - 1];
      if (j + kTileColumns / (is_narrow ? 2 : 1) <= c.columns) {
        tile(strip, b + j * depth, depth, out, c.stride, c.accumulate);
        continue;
      }
      std::array<float, kTileRows * kTileColumns> edge;
      tile(strip, b + j * depth, depth, edge.data(), kTileColumns, false);
      for (int64_t row = 0; row < rows; ++row) {
        for (int64_t column = 0; column < c.columns - j; ++column) {
          float& element = out[row * c.stride + column];
          element = edge[row * kTileColumns + column] + (c.accumulate ? element : 0);
        }
      }
    }
  }
}

}  // namespace

Matmul::Matmul()
    : packed_a_(allocate_host(kBlockRows * kDepth, ElementType::f32)),
      packed_b_(allocate_host(kBlockFloats, ElementType::f32)) {}

void Matmul::run(const Product& product, int64_t index, Range rows, Range columns) {
  if (product.a.values.type != ElementType::f32 && widened_.count == 0) {
    widened_ = allocate_host(std::max(packed_a_.count, packed_b_.count), ElementType::f32);
    sums_ = allocate_host(kBlockRows * kSumColumns, ElementType::f32);
  }
  if (product.c.values.type == ElementType::f32) {
    const StoredPatch c = patch_of(product.c, index, rows, columns);
    return run_into(product, index, rows, columns, c.data.as<float>(), c.stride);
  }
  for (int64_t band = 0; band < ceil_div(rows.count, kBlockRows); ++band) {
    for (int64_t block = 0; block < ceil_div(columns.count, kSumColumns); ++block) {
      const Range is = rows.block(band, kBlockRows);
      const Range js = columns.block(block, kSumColumns);
      const StoredPatch c = patch_of(product.c, index, is, js);
      if (product.accumulate) as_floats(c, sums_.floats());
      run_into(product, index, is, js, sums_.floats(), js.count);
      convert_lines(sums_.floats(), js.count, c.data.as<kernels::Bf16>(), c.stride, is.count,
                    js.count);
    }
  }
}

void Matmul::run_into(const Product& product, int64_t index, Range rows, Range columns, float* c,
                      int64_t stride) {
  const MatrixView& a = product.a;
  const MatrixView& b = product.b;
  const int64_t k = product.k;

  // With k = 0 there is still one pass, of no depth, which writes the zeros.
  const int64_t passes = std::max<int64_t>(1, ceil_div(k, kDepth));
  const int64_t width =
      kBlockFloats / std::clamp<int64_t>(k, 1, kDepth) / kTileColumns * kTileColumns;
  const int64_t blocks = ceil_div(columns.count, width);
  const auto b_patch = [&](int64_t pass, int64_t block) {
    if (pass == passes) return StoredPatch{};
    return patch_of(b, index, Range{0, k}.block(pass, kDepth), columns.block(block, width));
  };
  const auto pack_a = a.transposed ? pack_across<kTileRows> : pack_rows;
  const auto pack_b = b.transposed ? pack_transposing : pack_across<kTileColumns>;
  const auto multiply = a.transposed ? multiply_block<true> : multiply_block<false>;

  for (int64_t band = 0; band < ceil_div(rows.count, kBlockRows); ++band) {
    const Range is = rows.block(band, kBlockRows);
    for (int64_t pass = 0; pass < passes; ++pass) {
      const Range ks = Range{0, k}.block(pass, kDepth);
      pack_a(as_floats(patch_of(a, index, is, ks), widened_.floats()), packed_a_.floats());
      for (int64_t block = 0; block < blocks; ++block) {
        const Range js = columns.block(block, width);
        pack_b(as_floats(b_patch(pass, block), widened_.floats()), packed_b_.floats());
        multiply(packed_a_.floats(), packed_b_.floats(), ks.count,
                 {c + (is.begin - rows.begin) * stride + js.begin - columns.begin, stride, is.count,
                  js.count, product.accumulate || pass > 0},
                 block + 1 < blocks ? b_patch(pass, block + 1) : b_patch(pass + 1, 0));
      }
    }
  }
}

}  // namespace synclab::cpu
