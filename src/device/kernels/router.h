// A mixture of experts' router: from logits to each token's experts and weights, and back.
//
// With scores s (a softmax or sigmoids), a token takes the k experts with the largest s + bias,
// among its best groups if those are limited. Their weights are `scale` times s, normalised over
// the k if the model asks for that. Of equals, the lower index wins.
#pragma once

#include "device/kernels/body.h"

namespace synclab::kernels {

// What the kernels share, and backward needs again.
struct Router {
  static constexpr float kTiny = 1e-20F;  // keeps sums of sigmoids above zero

  const float* logits = nullptr;  // [tokens, experts]
  float* scores = nullptr;        // [tokens, experts]
  float* log_sums = nullptr;      // [tokens]: the logarithm of the sum of exp(logit)
  int32_t* chosen = nullptr;      // [tokens, top_k]: experts, or kNone
  float* weights = nullptr;       // [tokens, top_k]
  float* aux_slopes = nullptr;    // [sequences, experts]: the loss's slope in each probability

  int64_t sequences = 0;
  int64_t length = 0;
  int64_t experts = 0;
  int64_t top_k = 0;
  int64_t groups = 1;
  int64_t top_groups = 1;
  bool is_sigmoid = false;
  bool normalises = true;
  float scale = 1;
  float aux_loss = 0;
  float z_loss = 0;

  SYNCLAB_ANYWHERE int64_t tokens() const { return sequences * length; }

  // What a token's weights are divided by.
  SYNCLAB_BODY float divisor(int64_t token) const {
    if (!normalises) return 1;
    float sum = kTiny;
    for (int64_t i = token * top_k; i < (token + 1) * top_k; ++i)
      sum += chosen[i] == kNone ? 0 : scores[token * experts + chosen[i]];
    return sum;
  }

  template <class Team>
  SYNCLAB_BODY float score_sum(Team team, int64_t token) const {
    return kTiny + team.sum(experts, [&](auto at) { return at.load(scores + token * experts); });
  }

  // A token's part of the auxiliary loss, given that a probability is s / sum(s).
  template <class Team>
  SYNCLAB_BODY float aux(Team team, int64_t token, float sum) const {
    const float* s = scores + token * experts;
    const float* slopes = aux_slopes + token / length * experts;
    return team.sum(experts, [&](auto at) { return at.load(s) * at.load(slopes); }) / sum;
  }
};

// Writes the scores, the choices and their weights.
struct ChooseExperts {
  Router r;
  const float* bias = nullptr;  // [experts]; without one the choices are given
  float* merits = nullptr;      // scratch [tokens, experts + groups]

  SYNCLAB_ANYWHERE int64_t items() const { return r.tokens(); }

  template <class Team>
  SYNCLAB_BODY void operator()(Team team, int64_t token) const {
    score(team, token);
    if (bias != nullptr) select(team, token);
    const float factor = r.scale / r.divisor(token);
    team.for_indices(r.top_k, [&](int64_t j) {
      const int32_t expert = r.chosen[token * r.top_k + j];
      r.weights[token * r.top_k + j] =
          expert == kNone ? 0 : factor * r.scores[token * r.experts + expert];
    });
  }

  template <class Team>
  SYNCLAB_BODY void score(Team team, int64_t token) const {
    const float* z = r.logits + token * r.experts;
    float* s = r.scores + token * r.experts;
    const float largest = team.max(r.experts, [&](auto at) { return at.load(z); });
    const float sum = team.sum(r.experts, [&](auto at) { return exp(at.load(z) - largest); });
    team.for_each(r.experts, [&](auto at) {
      at.store(s, r.is_sigmoid ? 1.0F / (exp(0.0F - at.load(z)) + 1.0F)
                               : exp(at.load(z) - largest) / sum);
    });
    team.once([&] { r.log_sums[token] = largest + logf(sum); });
  }

  // A run that diverges must still route, to reach the check that stops it. So merits are finite.
  template <class Team>
  SYNCLAB_BODY void select(Team team, int64_t token) const {
    float* merit = merits + token * (r.experts + r.groups);
    team.for_indices(r.experts, [&](int64_t e) {
      const float sum = r.scores[token * r.experts + e] + bias[e];
      merit[e] = sum > 1e30F ? 1e30F : sum > -1e30F ? sum : -1e30F;
    });
    if (r.top_groups < r.groups) close_worst_groups(team, merit, merit + r.experts);
    for (int64_t j = 0; j < r.top_k; ++j) {
      const int32_t best = take_best(team, merit, r.experts);
      team.once([&] { r.chosen[token * r.top_k + j] = best; });
    }
  }

  // A group's merit is that of its two best experts.
  template <class Team>
  SYNCLAB_BODY void close_worst_groups(Team team, float* merit, float* group_merit) const {
    const int64_t size = r.experts / r.groups;
    team.for_indices(r.groups, [&](int64_t group) {
      float best = -INFINITY;
      float second = -INFINITY;
      for (int64_t e = group * size; e < (group + 1) * size; ++e) {
        if (merit[e] > second) second = merit[e] > best ? best : merit[e];
        if (merit[e] > best) best = merit[e];
      }
      group_merit[group] = size == 1 ? best : best + second;
    });
    for (int64_t j = 0; j < r.top_groups; ++j) take_best(team, group_merit, r.groups);
    team.for_indices(r.groups, [&](int64_t group) {
      if (group_merit[group] == -INFINITY) return;
      for (int64_t e = group * size; e < (group + 1) * size; ++e) merit[e] = -INFINITY;
    });
  }

  // The one that is taken becomes minus infinity.
  template <class Team>
  static SYNCLAB_BODY int32_t take_best(Team team, float* merit, int64_t among) {
    const float largest = team.max(among, [&](auto at) { return at.load(merit); });
    const int32_t best = team.find(among, [&](int64_t i) { return merit[i] == largest; });
    team.once([&] { merit[best] = -INFINITY; });
    return best;
  }
};

// The auxiliary loss of a sequence is alpha E sum(f P): f is an expert's share of the choices and P
// its mean probability. So each token's probability has the slope alpha E f.
struct CountChoices {
  static constexpr bool kIsBookkeeping = true;

  Router r;

  SYNCLAB_ANYWHERE int64_t items() const { return r.length == 0 ? 0 : r.sequences * r.experts; }

  template <class Team>
  SYNCLAB_BODY void operator()(Team team, int64_t item) const {
    const int64_t choices = r.length * r.top_k;
    const int32_t* chosen = r.chosen + item / r.experts * choices;
    const auto expert = static_cast<int32_t>(item % r.experts);
    const int32_t times = team.count(choices, [&](int64_t i) { return chosen[i] == expert; });
    team.once([&] {
      r.aux_slopes[item] =
          r.aux_loss * static_cast<float>(r.experts * times) / static_cast<float>(choices);
    });
  }
};

// Each token's two losses, with their coefficients.
struct RouterLosses {
  Router r;
  float* aux = nullptr;  // out [tokens]
  float* z = nullptr;    // out [tokens]

  SYNCLAB_ANYWHERE int64_t items() const { return r.tokens(); }

  template <class Team>
  SYNCLAB_BODY void operator()(Team team, int64_t token) const {
    const float mine = r.aux(team, token, r.score_sum(team, token));
    team.once([&] {
      aux[token] = mine;
      z[token] = r.z_loss * r.log_sums[token] * r.log_sums[token];
    });
  }
};

// The two losses count `loss_weight` times.
struct RouterBackward {
  Router r;
  const float* d_weights = nullptr;  // [tokens, top_k]
  float* d_logits = nullptr;         // out [tokens, experts]
  float loss_weight = 0;

  SYNCLAB_ANYWHERE int64_t items() const { return r.tokens(); }

  template <class Team>
  SYNCLAB_BODY void operator()(Team team, int64_t token) const {
    const float* z = r.logits + token * r.experts;
    const float* s = r.scores + token * r.experts;
    const float* slopes = r.aux_slopes + token / r.length * r.experts;
    float* d = d_logits + token * r.experts;  // at first the scores' gradient

    const float sum = r.score_sum(team, token);
    const float aux = r.aux(team, token, sum);
    team.for_each(r.experts,
                  [&](auto at) { at.store(d, (at.load(slopes) - aux) * loss_weight / sum); });
    add_weights_slope(team, token, d);

    const float mean = team.sum(r.experts, [&](auto at) { return at.load(s) * at.load(d); });
    const float log_sum = r.log_sums[token];
    const float d_log_sum = 2 * r.z_loss * loss_weight * log_sum;
    team.for_each(r.experts, [&](auto at) {
      const auto score = at.load(s);
      at.store(d, r.is_sigmoid
                      ? score * (1.0F - score) * at.load(d) + exp(at.load(z) - log_sum) * d_log_sum
                      : score * (at.load(d) - mean + d_log_sum));
    });
  }

  // w = scale s / N, where N is the sum of the chosen s, or 1.
  template <class Team>
  SYNCLAB_BODY void add_weights_slope(Team team, int64_t token, float* d_scores) const {
    const int64_t first = token * r.top_k;
    const float divisor = r.divisor(token);
    float through_sum = 0;
    for (int64_t j = 0; r.normalises && j < r.top_k; ++j)
      through_sum += d_weights[first + j] * r.weights[first + j];
    team.for_indices(r.top_k, [&](int64_t j) {
      const int32_t expert = r.chosen[first + j];
      if (expert != kNone)
        d_scores[expert] += (r.scale * d_weights[first + j] - through_sum) / divisor;
    });
  }
};

}  // namespace synclab::kernels
