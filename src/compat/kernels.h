// Kernels that a release has published and the trainer has no use for. Devices still launch them.
#pragma once

#include "device/kernels/body.h"

namespace synclab::kernels {

// Moves heads between a row a token, [sequences, length, stride], and a matrix a head,
// [sequences, heads, length, size]. With a table of angles it applies RoPE on the way to the
// heads, and the transposed rotation, which is RoPE's backward pass, on the way back.
struct MoveHeads {
  const float* from = nullptr;
  float* to = nullptr;
  bool to_heads = true;
  const float* angles = nullptr;  // [length, size]: size / 2 cosines, then as many sines
  int64_t sequences = 0;
  int64_t length = 0;
  int64_t heads = 0;
  int64_t size = 0;  // even
  int64_t stride = 0;

  SYNCLAB_ANYWHERE int64_t items() const { return sequences * length; }

  template <class Team>
  SYNCLAB_BODY void operator()(Team team, int64_t token) const {
    const int64_t position = token % length;
    const int64_t first_head = token / length * heads;
    const int64_t half = size / 2;
    team.for_each(heads, half, [&](int64_t head, auto at) {
      const int64_t by_token = token * stride + head * size;
      const int64_t by_head = ((first_head + head) * length + position) * size;
      const float* in = from + (to_heads ? by_token : by_head);
      float* out = to + (to_heads ? by_head : by_token);
      const auto low = at.load(in);
      const auto high = at.load(in + half);
      if (angles == nullptr) {
        at.store(out, low);
        at.store(out + half, high);
        return;
      }
      const auto cosine = at.load(angles + position * size);
      const auto sine = at.load(angles + position * size + half) * (to_heads ? 1.0F : -1.0F);
      at.store(out, low * cosine - high * sine);
      at.store(out + half, high * cosine + low * sine);
    });
  }
};

// In place: row t of each [length, length] matrix becomes the softmax of `scale` times its first
// t + 1 scores, followed by zeros.
struct CausalSoftmax {
  float* scores = nullptr;
  int64_t matrices = 0;
  int64_t length = 0;
  float scale = 1;

  SYNCLAB_ANYWHERE int64_t items() const { return matrices * length; }

  template <class Team>
  SYNCLAB_BODY void operator()(Team team, int64_t row) const {
    float* p = scores + row * length;
    const int64_t seen = row % length + 1;
    const float largest = team.max(seen, [&](auto at) { return at.load(p); });
    const float sum = team.sum(seen, [&](auto at) {
      const auto weight = exp((at.load(p) - largest) * scale);
      at.store(p, weight);
      return weight;
    });
    const float inverse = 1 / sum;
    team.for_each(seen, [&](auto at) { at.store(p, at.load(p) * inverse); });
    team.for_each(length - seen, [&](auto at) { at.store(p + seen, 0.0F); });
  }
};

// In place: dp becomes the scores' gradient, scale p (dp - sum(p dp)). The zeros of p mask it.
struct CausalSoftmaxBackward {
  const float* probabilities = nullptr;
  float* gradient = nullptr;
  int64_t matrices = 0;
  int64_t length = 0;
  float scale = 1;

  SYNCLAB_ANYWHERE int64_t items() const { return matrices * length; }

  template <class Team>
  SYNCLAB_BODY void operator()(Team team, int64_t row) const {
    const float* p = probabilities + row * length;
    float* dp = gradient + row * length;
    const float dot = team.sum(length, [&](auto at) { return at.load(p) * at.load(dp); });
    team.for_each(length, [&](auto at) { at.store(dp, at.load(p) * (at.load(dp) - dot) * scale); });
  }
};

// The sum of some floats, in their order.
struct Total {
  static constexpr bool kIsBookkeeping = true;

  const float* values = nullptr;
  double* sum = nullptr;
  int64_t size = 0;

  SYNCLAB_ANYWHERE static int64_t items() { return 1; }

  template <class Team>
  SYNCLAB_BODY void operator()(Team team, int64_t /*item*/) const {
    team.once([&] {
      double so_far = 0;
      for (int64_t i = 0; i < size; ++i) so_far += values[i];
      *sum = so_far;
    });
  }
};

}  // namespace synclab::kernels
