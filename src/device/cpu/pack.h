// One vector register of floats. Eigen's packet layer maps it to SSE, AVX, AVX-512 or NEON.
#pragma once

// Eigen's fast square root is approximate, and an optimiser's must not be.
#define EIGEN_FAST_MATH 0
// GCC 12 reports the unused operands of its own AVX-512 intrinsics (its bug 105593).
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#include <Eigen/Core>
#pragma GCC diagnostic pop
#include <bit>
#include <cstring>

#include "device/kernels/wire.h"

namespace synclab::cpu {

namespace simd = Eigen::internal;

class Pack {
 public:
  using Register = simd::packet_traits<float>::type;
  static constexpr int kWidth = simd::packet_traits<float>::size;

  Pack() = default;
  // Implicit, so that floats mix with packs in a kernel's formulas.
  Pack(float value) : lanes_(simd::pset1<Register>(value)) {}

  static Pack load(const float* from) { return wrap(simd::ploadu<Register>(from)); }
  void store(float* to) const { simd::pstoreu(to, lanes_); }

  static Pack load(const kernels::Bf16* from) {
    Halves halves;
    std::memcpy(&halves, from, sizeof halves);
    return wrap(std::bit_cast<Register>(__builtin_convertvector(halves, Words) << 16));
  }
  void store(kernels::Bf16* to) const {
    auto words = std::bit_cast<Words>(lanes_);
    kernels::Bf16::round(words);
    const Halves halves = __builtin_convertvector(words, Halves);
    std::memcpy(to, &halves, sizeof halves);
  }

  float sum() const { return simd::predux(lanes_); }
  float largest() const { return simd::predux_max(lanes_); }

  // These lanes up to `count`, and `rest` in the others.
  Pack first(int64_t count, Pack rest) const {
    const Register kept = simd::pcmp_lt(simd::plset<Register>(0.0F),
                                        simd::pset1<Register>(static_cast<float>(count)));
    return wrap(simd::pselect(kept, lanes_, rest.lanes_));
  }

  friend Pack operator+(Pack a, Pack b) { return wrap(simd::padd(a.lanes_, b.lanes_)); }
  friend Pack operator-(Pack a, Pack b) { return wrap(simd::psub(a.lanes_, b.lanes_)); }
  friend Pack operator*(Pack a, Pack b) { return wrap(simd::pmul(a.lanes_, b.lanes_)); }
  friend Pack operator/(Pack a, Pack b) { return wrap(simd::pdiv(a.lanes_, b.lanes_)); }
  friend Pack larger(Pack a, Pack b) { return wrap(simd::pmax(a.lanes_, b.lanes_)); }
  friend Pack exp(Pack a) { return wrap(simd::pexp(a.lanes_)); }
  friend Pack sqrt(Pack a) { return wrap(simd::psqrt(a.lanes_)); }
  friend Pack multiply_add(Pack a, Pack b, Pack c) {
    return wrap(simd::pmadd(a.lanes_, b.lanes_, c.lanes_));
  }
  // 1 in the lanes where a and b are not equal, 0 in the others.
  friend Pack differs(Pack a, Pack b) {
    return wrap(simd::pandnot(Pack(1).lanes_, simd::pcmp_eq(a.lanes_, b.lanes_)));
  }

  // Writes the transpose of a kWidth x kWidth square.
  static void transpose(const float* from, int64_t from_stride, float* to, int64_t to_stride) {
    simd::PacketBlock<Register, kWidth> square;
    for (int i = 0; i < kWidth; ++i) square.packet[i] = load(from + i * from_stride).lanes_;
    simd::ptranspose(square);
    for (int i = 0; i < kWidth; ++i) simd::pstoreu(to + i * to_stride, square.packet[i]);
  }

 private:
  using Words [[gnu::vector_size(4 * kWidth)]] = uint32_t;
  using Halves [[gnu::vector_size(2 * kWidth)]] = uint16_t;

  static Pack wrap(Register lanes) {
    Pack pack;
    pack.lanes_ = lanes;
    return pack;
  }

  Register lanes_;
};

}  // namespace synclab::cpu
