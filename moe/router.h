// From a gate's logits to each token's experts and weights, and back. It runs on the host, which
// needs the choices anyway to size the messages.
//
// With scores s (a softmax or sigmoids), a token takes the k experts with the largest s + bias,
// among its best groups if those are limited. Their weights are `scale` times s, normalised over
// the k if the model asks for that. Of equals, the lower index wins.
#pragma once

#include <span>
#include <vector>

#include "moe/choices.h"

namespace synclab::moe {

// Sums over the tokens, with their coefficients.
struct RouterLosses {
  double aux = 0;
  double z = 0;
};

class Router {
 public:
  explicit Router(const MoeConfig& config) : config_(config) {}

  // Where the logits [tokens, experts] go, and later their gradient lies.
  std::span<float> begin(int64_t tokens);
  std::span<float> logits() { return logits_; }

  void score();
  void select(std::span<const float> bias, Choices& choices);
  void weigh(Choices& choices) const;

  // The tokens are sequences of `length`, in each of which the auxiliary loss is taken.
  RouterLosses losses(const Choices& choices, int64_t length);

  // `d_weights` is by choice; the two losses count `loss_weight` times.
  void backward(const Choices& choices, std::span<const float> d_weights, int64_t length,
                float loss_weight);

 private:
  std::span<const float> scores_of(int64_t token) const {
    return std::span(scores_).subspan(token * config_.experts, config_.experts);
  }
  void open_best_groups();
  void count_sequence(const Choices& choices, int64_t first_token, int64_t length);
  double chosen_sum(const Choices& choices, int64_t token) const;
  void add_weights_slope(const Choices& choices, int64_t token, std::span<const float> d_weights);

  const MoeConfig& config_;
  std::vector<float> logits_;
  std::vector<float> scores_;
  std::vector<float> log_sums_;  // by token: the logarithm of the sum of exp(logit)

  std::vector<float> merits_;  // of one token, by expert
  std::vector<float> group_merits_;
  std::vector<int32_t> candidates_;
  std::vector<double> aux_slopes_;  // of one sequence: the loss's slope in each probability
  std::vector<double> d_scores_;    // of one token
};

// bias += rate sign(mean - load).
void update_bias(std::span<float> bias, std::span<const double> loads, double rate);

}  // namespace synclab::moe
