// What makes a transformer a mixture of experts, and the presets.
#pragma once

#include <cmath>
#include <cstdint>
#include <span>
#include <string_view>

#include "model/transformer_config.h"

namespace synclab::moe {

inline constexpr int kMostExperts = 1 << 16;
inline constexpr int kMostChoices = 128;

enum class Scoring { softmax, sigmoid };

// Which of an expert's routes go first when there are too many.
enum class Drop { lowest_weights, last_tokens };

struct MoeConfig {
  int experts = 0;
  int top_k = 0;
  int64_t expert_width = 0;
  int shared_experts = 0;  // that every token passes through
  int dense_layers = 0;    // at the start

  Scoring scoring = Scoring::softmax;
  int groups = 1;         // of consecutive experts
  int top_groups = 1;     // in which a token's experts lie
  bool normalise = true;  // a token's weights add up to `scale`
  double scale = 1;

  double aux_loss = 0;
  double z_loss = 0;
  double bias_rate = 0;

  double capacity_factor = 0;  // 0 drops nothing
  Drop drop = Drop::lowest_weights;

  bool limits_groups() const { return top_groups < groups; }

  // The most routes from one rank to one expert, where no rank has more than `tokens`.
  int64_t capacity(int64_t tokens) const {
    // The factor is a decimal: 10 * 1.1 / 11 must not come out just above 1.
    const double even = static_cast<double>(tokens * top_k) * capacity_factor / experts;
    const double wanted = std::ceil(even * (1 - 1e-12));
    return capacity_factor == 0 || wanted > static_cast<double>(tokens)
               ? tokens
               : static_cast<int64_t>(wanted);
  }
};

struct MoePreset {
  std::string_view name;
  TransformerConfig transformer;
  MoeConfig moe;
  double adamw_learning_rate = 0;

  // Of some published models we have only what their exchange needs.
  bool can_train() const { return transformer.heads > 0; }
};

std::span<const MoePreset> moe_presets();

}  // namespace synclab::moe
