#include "moe/router.h"

#include <algorithm>
#include <limits>
#include <numeric>

namespace synclab::moe {
namespace {

constexpr double kTiny = 1e-20;  // keeps sums of sigmoids above zero
constexpr float kLowest = std::numeric_limits<float>::lowest();

// Puts the best `count` first, in order.
void keep_best(std::vector<int32_t>& items, int count, std::span<const float> merits) {
  std::ranges::partial_sort(items, items.begin() + count, [&](int32_t a, int32_t b) {
    return merits[a] != merits[b] ? merits[a] > merits[b] : a < b;
  });
}

double sum_of(std::span<const float> scores) {
  return std::accumulate(scores.begin(), scores.end(), kTiny);
}

}  // namespace

std::span<float> Router::begin(int64_t tokens) {
  logits_.resize(tokens * config_.experts);
  scores_.resize(logits_.size());
  log_sums_.resize(tokens);
  return logits_;
}

void Router::score() {
  const int experts = config_.experts;
  for (size_t token = 0; token < log_sums_.size(); ++token) {
    const float* z = &logits_[token * experts];
    float* s = &scores_[token * experts];
    const float largest = *std::max_element(z, z + experts);
    float sum = 0;
    for (int e = 0; e < experts; ++e) sum += s[e] = std::exp(z[e] - largest);
    log_sums_[token] = largest + std::log(sum);
    for (int e = 0; e < experts; ++e) {
      s[e] = config_.scoring == Scoring::softmax ? s[e] / sum : 1 / (1 + std::exp(-z[e]));
    }
  }
}

void Router::select(std::span<const float> bias, Choices& choices) {
  merits_.resize(config_.experts);
  for (int64_t token = 0; token < choices.tokens(); ++token) {
    // A run that diverges must still route, to reach the check that stops it.
    std::ranges::transform(scores_of(token), bias, merits_.begin(), [](float score, float more) {
      return std::isnan(score) ? 0 : score + more;
    });
    open_best_groups();
    keep_best(candidates_, config_.top_k, merits_);
    std::copy_n(candidates_.begin(), config_.top_k, &choices.experts[token * config_.top_k]);
  }
}

// A group's merit is that of its two best experts.
void Router::open_best_groups() {
  candidates_.resize(config_.limits_groups() ? config_.groups : config_.experts);
  std::iota(candidates_.begin(), candidates_.end(), 0);
  if (!config_.limits_groups()) return;

  const int size = config_.experts / config_.groups;
  group_merits_.clear();
  for (int group = 0; group < config_.groups; ++group) {
    float best = kLowest;
    float second = kLowest;
    for (const float merit : std::span(merits_).subspan(int64_t{group} * size, size)) {
      second = std::max(second, std::min(best, merit));
      best = std::max(best, merit);
    }
    group_merits_.push_back(size == 1 ? best : best + second);
  }
  keep_best(candidates_, config_.top_groups, group_merits_);
  candidates_.resize(int64_t{config_.top_groups} * size);
  for (int i = config_.top_groups * size - 1; i >= 0; --i) {
    candidates_[i] = candidates_[i / size] * size + i % size;
  }
}

double Router::chosen_sum(const Choices& choices, int64_t token) const {
  if (!config_.normalise) return 1;
  double sum = kTiny;
  for (const int32_t expert : choices.of(token))
    sum += expert == kNone ? 0 : scores_of(token)[expert];
  return sum;
}

void Router::weigh(Choices& choices) const {
  float* weight = choices.weights.data();
  for (int64_t token = 0; token < choices.tokens(); ++token) {
    const double scale = config_.scale / chosen_sum(choices, token);
    for (const int32_t expert : choices.of(token)) {
      *weight++ = expert == kNone ? 0 : static_cast<float>(scale * scores_of(token)[expert]);
    }
  }
}

// The auxiliary loss of a sequence is alpha E sum(f P): f is an expert's share of the choices and P
// its mean probability. So each token's probability has the slope alpha E f.
void Router::count_sequence(const Choices& choices, int64_t first_token, int64_t length) {
  const double each =
      config_.aux_loss * config_.experts / static_cast<double>(length * choices.top_k);
  aux_slopes_.assign(config_.experts, 0);
  for (int64_t token = first_token; token < first_token + length; ++token) {
    for (const int32_t expert : choices.of(token)) {
      if (expert != kNone) aux_slopes_[expert] += each;
    }
  }
}

RouterLosses Router::losses(const Choices& choices, int64_t length) {
  RouterLosses losses;
  for (int64_t token = 0; token < choices.tokens(); ++token) {
    if (token % length == 0) count_sequence(choices, token, length);
    const std::span<const float> s = scores_of(token);
    losses.aux += std::inner_product(s.begin(), s.end(), aux_slopes_.begin(), 0.0) / sum_of(s);
    losses.z += config_.z_loss * log_sums_[token] * log_sums_[token];
  }
  return losses;
}

// w = scale s / N, where N is the sum of the chosen s, or 1.
void Router::add_weights_slope(const Choices& choices, int64_t token,
                               std::span<const float> d_weights) {
  const int64_t first = token * choices.top_k;
  const double sum = chosen_sum(choices, token);
  double through_sum = 0;
  for (int j = 0; config_.normalise && j < choices.top_k; ++j) {
    through_sum += double{d_weights[first + j]} * choices.weights[first + j];
  }
  for (int j = 0; j < choices.top_k; ++j) {
    const int32_t expert = choices.experts[first + j];
    if (expert != kNone)
      d_scores_[expert] += (config_.scale * d_weights[first + j] - through_sum) / sum;
  }
}

void Router::backward(const Choices& choices, std::span<const float> d_weights, int64_t length,
                      float loss_weight) {
  const int experts = config_.experts;
  d_scores_.resize(experts);
  for (int64_t token = 0; token < choices.tokens(); ++token) {
    if (token % length == 0) count_sequence(choices, token, length);
    const std::span<const float> s = scores_of(token);

    // A probability is s / sum(s).
    const double sum = sum_of(s);
    const double aux = std::inner_product(s.begin(), s.end(), aux_slopes_.begin(), 0.0) / sum;
    for (int e = 0; e < experts; ++e) d_scores_[e] = loss_weight * (aux_slopes_[e] - aux) / sum;
    add_weights_slope(choices, token, d_weights);

    const double mean = std::inner_product(s.begin(), s.end(), d_scores_.begin(), 0.0);
    const double d_log_sum = 2 * config_.z_loss * loss_weight * log_sums_[token];
    float* z = &logits_[token * experts];
    for (int e = 0; e < experts; ++e) {
      z[e] = static_cast<float>(config_.scoring == Scoring::softmax
                                    ? s[e] * (d_scores_[e] - mean + d_log_sum)
                                    : s[e] * (1 - s[e]) * d_scores_[e] +
                                          d_log_sum * std::exp(z[e] - log_sums_[token]));
    }
  }
}

void update_bias(std::span<float> bias, std::span<const double> loads, double rate) {
  const double mean =
      std::accumulate(loads.begin(), loads.end(), 0.0) / static_cast<double>(loads.size());
  for (size_t expert = 0; expert < bias.size(); ++expert) {
    if (loads[expert] != mean)
      bias[expert] += static_cast<float>(loads[expert] < mean ? rate : -rate);
  }
}

}  // namespace synclab::moe
