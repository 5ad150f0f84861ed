// Rotary positions, and what lies between the matrix products of tiled attention.
#pragma once

#include "compat/kernels.h"
#include "device/kernels/body.h"

namespace synclab::kernels {

// RoPE, in place, on the first heads of each token's row. The transposed rotation is its backward
// pass.
template <class T>
struct Rotate {
  T* values = nullptr;            // [tokens, stride]
  const float* angles = nullptr;  // [length, size]: size / 2 cosines, then as many sines
  int64_t tokens = 0;
  int64_t length = 0;
  int64_t width = 0;  // the pairs that it turns in a row
  int64_t size = 0;   // of a head; even
  int64_t stride = 0;
  bool is_backward = false;

  SYNCLAB_ANYWHERE int64_t items() const { return tokens; }

  template <class Team>
  SYNCLAB_BODY void operator()(Team team, int64_t token) const {
    const int64_t half = size / 2;
    const float* cosines = angles + token % length * size;
    const float sign = is_backward ? -1 : 1;
    team.for_each(width / half, half, [&](int64_t head, auto at) {
      T* x = values + token * stride + head * size;
      const auto low = at.load(x);
      const auto high = at.load(x + half);
      const auto cosine = at.load(cosines);
      const auto sine = at.load(cosines + half) * sign;
      at.store(x, low * cosine - high * sine);
      at.store(x + half, high * cosine + low * sine);
    });
  }
};

// The scores of some consecutive queries against all keys up to the last of those queries, for each
// of several heads or sequences.
struct ScoreTile {
  float* scores = nullptr;    // [matrices, rows, stride]; scratch once they are read
  float* log_sums = nullptr;  // of the first matrix's rows
  int64_t log_sums_stride = 0;
  int64_t matrices = 0;
  int64_t rows = 0;
  int64_t stride = 0;
  float scale = 1;

  SYNCLAB_BODY float& log_sum(int64_t item) const {
    return log_sums[item / rows * log_sums_stride + item % rows];
  }

  // The keys that a row sees, of `width`.
  SYNCLAB_BODY int64_t seen(int64_t item, int64_t width) const {
    return width - rows + item % rows + 1;
  }
};

// Each row's softmax over the keys that it sees, followed by zeros; and its log-sum-exp.
template <class T>
struct TileSoftmax {
  ScoreTile tile;
  T* probabilities = nullptr;  // out; may be the scores
  int64_t width = 0;

  SYNCLAB_ANYWHERE int64_t items() const { return tile.matrices * tile.rows; }

  template <class Team>
  SYNCLAB_BODY void operator()(Team team, int64_t item) const {
    float* s = tile.scores + item * tile.stride;
    T* p = probabilities + item * tile.stride;
    const int64_t seen = tile.seen(item, width);
    const float scale = tile.scale;
    const float largest = team.max(seen, [&](auto at) { return at.load(s); });
    const float sum = team.sum(seen, [&](auto at) {
      const auto weight = exp((at.load(s) - largest) * scale);
      at.store(s, weight);
      return weight;
    });
    const float inverse = 1 / sum;
    team.for_each(seen, [&](auto at) { at.store(p, at.load(s) * inverse); });
    team.for_each(width - seen, [&](auto at) { at.store(p + seen, 0.0F); });
    team.once([&] { tile.log_sum(item) = largest * scale + logf(sum); });
  }
};

// The probabilities p again, and from their gradient dp that of the scores: scale p (dp - sum(p
// dp)).
template <class T>
struct TileSoftmaxBackward {
  ScoreTile tile;
  const float* d_probabilities = nullptr;
  T* probabilities = nullptr;  // out; may be the scores
  T* d_scores = nullptr;       // out; may be d_probabilities
  int64_t width = 0;

  SYNCLAB_ANYWHERE int64_t items() const { return tile.matrices * tile.rows; }

  template <class Team>
  SYNCLAB_BODY void operator()(Team team, int64_t item) const {
    float* s = tile.scores + item * tile.stride;
    const float* dp = d_probabilities + item * tile.stride;
    T* p = probabilities + item * tile.stride;
    T* ds = d_scores + item * tile.stride;
    const int64_t seen = tile.seen(item, width);
    const float scale = tile.scale;
    const float log_sum = tile.log_sum(item);
    const float dot = team.sum(seen, [&](auto at) {
      const auto probability = exp(at.load(s) * scale - log_sum);
      at.store(s, probability);
      return probability * at.load(dp);
    });
    team.for_each(seen, [&](auto at) {
      const auto probability = at.load(s);
      at.store(ds, probability * (at.load(dp) - dot) * scale);
      at.store(p, probability);
    });
    team.for_each(width - seen, [&](auto at) {
      at.store(p + seen, 0.0F);
      at.store(ds + seen, 0.0F);
    });
  }
};

// Rows of floats into rows of another type or stride.
template <class T>
struct CopyRows {
  const float* from = nullptr;
  T* to = nullptr;
  int64_t rows = 0;
  int64_t width = 0;
  int64_t from_stride = 0;
  int64_t to_stride = 0;

  SYNCLAB_ANYWHERE int64_t items() const { return rows; }

  template <class Team>
  SYNCLAB_BODY void operator()(Team team, int64_t row) const {
    team.for_each(
        width, [&](auto at) { at.store(to + row * to_stride, at.load(from + row * from_stride)); });
  }
};

}  // namespace synclab::kernels
