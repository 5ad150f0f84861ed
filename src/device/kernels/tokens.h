// The two ends of a language model: tokens to vectors, and scores to a loss.
#pragma once

#include "device/kernels/body.h"

namespace synclab::kernels {

// y[row] = table[tokens[row]], or zero for a negative token, which another rank's table has.
struct Embed {
  const float* table = nullptr;
  const int32_t* tokens = nullptr;
  float* y = nullptr;
  int64_t rows = 0;
  int64_t width = 0;

  SYNCLAB_ANYWHERE int64_t items() const { return rows; }

  template <class Team>
  SYNCLAB_BODY void operator()(Team team, int64_t row) const {
    const float* in = table + (tokens[row] < 0 ? 0 : tokens[row]) * width;
    const float factor = tokens[row] < 0 ? 0 : 1;
    team.for_each(width, [&](auto at) { at.store(y + row * width, at.load(in) * factor); });
  }
};

// d_table[tokens[row]] += dy[row]. One team adds all the rows of a token, in order, which needs
// no atomics and gives the same bits every time.
struct EmbedBackward {
  const float* dy = nullptr;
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
      const float* in = dy + by_token[i] * width;
      team.for_each(width, [&](auto at) { at.store(out, at.load(out) + at.load(in)); });
    }
  }
};

// losses[row] = -log softmax(logits[row])[target]. The logits become the gradient of `weight`
// times that loss: weight (softmax - one-hot).
struct CrossEntropy {
  float* logits = nullptr;
  const int32_t* targets = nullptr;
  float* losses = nullptr;
  int64_t rows = 0;
  int64_t width = 0;
  float weight = 1;

  SYNCLAB_ANYWHERE int64_t items() const { return rows; }

  template <class Team>
  SYNCLAB_BODY void operator()(Team team, int64_t row) const {
    float* z = logits + row * width;
    const float chosen = z[targets[row]];
    const float largest = team.max(width, [&](auto at) { return at.load(z); });
    const float sum = team.sum(width, [&](auto at) {
      const auto e = exp(at.load(z) - largest);
      at.store(z, e);
      return e;
    });
    const float scale = weight / sum;
    team.for_each(width, [&](auto at) { at.store(z, at.load(z) * scale); });
    team.once([&] {
      z[targets[row]] -= weight;
      losses[row] = logf(sum) + (largest - chosen);
    });
  }
};

// Where ranks share out the vocabulary, the loss takes two kernels with a sum over the ranks
// between them. A target that another rank has is negative.
struct SlicedLogits {
  float* logits = nullptr;
  const int32_t* targets = nullptr;
  float* shares = nullptr;  // [rows, slices + 1]: each slice's log-sum-exp, then the target's logit
  int64_t rows = 0;
  int64_t width = 0;
  int64_t slices = 0;
};

// Writes this slice's part of `shares`, which are zero.
struct ShareLogits {
  SlicedLogits of;
  int64_t slice = 0;

  SYNCLAB_ANYWHERE int64_t items() const { return of.rows; }

  template <class Team>
  SYNCLAB_BODY void operator()(Team team, int64_t row) const {
    const float* z = of.logits + row * of.width;
    float* shares = of.shares + row * (of.slices + 1);
    const float largest = team.max(of.width, [&](auto at) { return at.load(z); });
    const float sum = team.sum(of.width, [&](auto at) { return exp(at.load(z) - largest); });
    team.once([&] {
      shares[slice] = logf(sum) + largest;
      if (of.targets[row] >= 0) shares[of.slices] = z[of.targets[row]];
    });
  }
};

// As CrossEntropy, given all slices' shares.
struct SlicedCrossEntropy {
  SlicedLogits of;
  float* losses = nullptr;
  float weight = 1;

  SYNCLAB_ANYWHERE int64_t items() const { return of.rows; }

  template <class Team>
  SYNCLAB_BODY void operator()(Team team, int64_t row) const {
    float* z = of.logits + row * of.width;
    const float* shares = of.shares + row * (of.slices + 1);
    const float largest = team.max(of.slices, [&](auto at) { return at.load(shares); });
    const float sum = team.sum(of.slices, [&](auto at) { return exp(at.load(shares) - largest); });
    const float scale = weight / sum;
    team.for_each(of.width, [&](auto at) { at.store(z, exp(at.load(z) - largest) * scale); });
    team.once([&] {
      if (of.targets[row] >= 0) z[of.targets[row]] -= weight;
      losses[row] = logf(sum) + (largest - shares[of.slices]);
    });
  }
};

// The sum of the tokens' losses, in their order, so that one number returns to the host.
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
