// The two ends of a language model: tokens to vectors, and scores to a loss.
#pragma once

#include "compat/kernels.h"
#include "device/kernels/wire.h"

namespace synclab::kernels {

// y[row] = table[tokens[row]], or zero for a negative token, which another rank's table has.
template <class T>
struct EmbedAs {
  const T* table = nullptr;
  const int32_t* tokens = nullptr;
  T* y = nullptr;
  int64_t rows = 0;
  int64_t width = 0;

  SYNCLAB_ANYWHERE int64_t items() const { return rows; }

  template <class Team>
  SYNCLAB_BODY void operator()(Team team, int64_t row) const {
    const T* in = table + (tokens[row] < 0 ? 0 : tokens[row]) * width;
    const float factor = tokens[row] < 0 ? 0 : 1;
    team.for_each(width, [&](auto at) { at.store(y + row * width, at.load(in) * factor); });
  }
};
using Embed = EmbedAs<float>;

// d_table[tokens[row]] += dy[row]. One team adds all the rows of a token, in order, which needs
// no atomics and gives the same bits every time.
template <class T>
struct EmbedBackwardAs {
  const T* dy = nullptr;
  const int32_t* tokens = nullptr;
  const int32_t* by_token = nullptr;  // the row numbers, sorted by token
  float* d_table = nullptr;
  int64_t rows = 0;
  int64_t width = 0;

  SYNCLAB_ANYWHERE int64_t items() const { return rows; }

  template <class Team>
  SYNCLAB_BODY void operator()(Team team, int64_t first) const {
    const int32_t token = tokens[by_token[first]];
    if (token < 0 || (first > 0 && tokens[by_token[first - 1]] == token)) return;
    float* out = d_table + token * width;
    for (int64_t i = first; i < rows && tokens[by_token[i]] == token; ++i) {
      const T* in = dy + by_token[i] * width;
      team.for_each(width, [&](auto at) { at.store(out, at.load(out) + at.load(in)); });
    }
  }
};
using EmbedBackward = EmbedBackwardAs<float>;

// softmax(z) = exp(z - largest) / sum.
struct Softmax {
  float largest = -INFINITY;
  float sum = 0;

  // A part at a time, which stays in the cache from its maximum to its sum.
  template <class Team, class T>
  static SYNCLAB_BODY Softmax of(Team team, const T* z, int64_t count) {
    constexpr int64_t kPart = 8192;
    Softmax all;
    for (int64_t part = 0; part < blocks(count, kPart); ++part) {
      const T* p = z + part * kPart;
      const int64_t n = block_size(count, part, kPart);
      const float largest = fmaxf(all.largest, team.max(n, [&](auto at) { return at.load(p); }));
      const float sum = team.sum(n, [&](auto at) { return exp(at.load(p) - largest); });
      all = {largest, all.sum * expf(all.largest - largest) + sum};
    }
    return all;
  }

  // z becomes weight (softmax - one-hot), rounded once. A negative target is not among these.
  template <class Team, class T>
  SYNCLAB_BODY void differentiate(Team team, T* z, int64_t count, int32_t target, float its_logit,
                                  float weight) const {
    const float scale = weight / sum;
    team.for_each(count, [&](auto at) { at.store(z, exp(at.load(z) - largest) * scale); });
    team.once([&] {
      if (target >= 0) z[target] = from_float<T>(expf(its_logit - largest) * scale - weight);
    });
  }

  SYNCLAB_BODY float loss(float targets_logit) const {
    return logf(sum) + (largest - targets_logit);
  }
};

// losses[row] = -log softmax(logits[row])[target]. The logits become the gradient of `weight`
// times that loss: weight (softmax - one-hot).
template <class T>
struct CrossEntropyAs {
  T* logits = nullptr;
  const int32_t* targets = nullptr;
  float* losses = nullptr;
  int64_t rows = 0;
  int64_t width = 0;
  float weight = 1;

  SYNCLAB_ANYWHERE int64_t items() const { return rows; }

  template <class Team>
  SYNCLAB_BODY void operator()(Team team, int64_t row) const {
    T* z = logits + row * width;
    const float chosen = as_float(z[targets[row]]);
    const Softmax softmax = Softmax::of(team, z, width);
    softmax.differentiate(team, z, width, targets[row], chosen, weight);
    team.once([&] { losses[row] = softmax.loss(chosen); });
  }
};
using CrossEntropy = CrossEntropyAs<float>;

// Where ranks share out the vocabulary, the loss takes two kernels with a sum over the ranks
// between them. A target that another rank has is negative.
template <class T>
struct SlicedLogitsAs {
  T* logits = nullptr;
  const int32_t* targets = nullptr;
  float* shares = nullptr;  // [rows, slices + 1]: each slice's log-sum-exp, then the target's logit
  int64_t rows = 0;
  int64_t width = 0;
  int64_t slices = 0;
};
using SlicedLogits = SlicedLogitsAs<float>;

// Writes this slice's part of `shares`, which are zero.
template <class T>
struct ShareLogitsAs {
  SlicedLogitsAs<T> of;
  int64_t slice = 0;

  SYNCLAB_ANYWHERE int64_t items() const { return of.rows; }

  template <class Team>
  SYNCLAB_BODY void operator()(Team team, int64_t row) const {
    const T* z = of.logits + row * of.width;
    float* shares = of.shares + row * (of.slices + 1);
    const Softmax softmax = Softmax::of(team, z, of.width);
    team.once([&] {
      shares[slice] = softmax.loss(0);
      if (of.targets[row] >= 0) shares[of.slices] = as_float(z[of.targets[row]]);
    });
  }
};
using ShareLogits = ShareLogitsAs<float>;

// As CrossEntropy, given all slices' shares.
template <class T>
struct SlicedCrossEntropyAs {
  SlicedLogitsAs<T> of;
  float* losses = nullptr;
  float weight = 1;

  SYNCLAB_ANYWHERE int64_t items() const { return of.rows; }

  template <class Team>
  SYNCLAB_BODY void operator()(Team team, int64_t row) const {
    T* z = of.logits + row * of.width;
    const float* shares = of.shares + row * (of.slices + 1);
    const Softmax softmax = Softmax::of(team, shares, of.slices);
    softmax.differentiate(team, z, of.width, of.targets[row], shares[of.slices], weight);
    team.once([&] { losses[row] = softmax.loss(shares[of.slices]); });
  }
};
using SlicedCrossEntropy = SlicedCrossEntropyAs<float>;

}  // namespace synclab::kernels
