// The shape of a transformer, and the dense presets.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "device/buffer.h"

namespace synclab {

enum class Activation { gelu, silu };

// Llama 3's way to a longer context. A pair of elements that turns fewer than `low_turns` times in
// `length` positions is slowed by `factor`, one that turns more than `high_turns` times is left as
// it is, and those between are blended.
struct RopeScaling {
  double factor = 1;
  double low_turns = 1;
  double high_turns = 4;
  int64_t length = 8192;
};

// DeepSeek's attention, whose queries, and keys and values, pass through narrow vectors.
struct LatentShape {
  int64_t query_rank = 0;  // 0 for ordinary attention
  int64_t key_value_rank = 0;
  int64_t rotary_size = 0;  // what a query or a key has beyond the head's size
};

struct TransformerConfig {
  int64_t vocabulary = 0;
  int64_t hidden = 0;
  int64_t layers = 0;
  int64_t heads = 0;
  int64_t feed_forward = 0;
  int64_t key_value_heads = 0;  // each serves a run of query heads; 0 for as many as those
  int64_t head_size = 0;        // 0 for hidden / heads
  Activation activation = Activation::gelu;
  bool ties_embeddings = true;  // one table is both the embedding and the output layer
  float norm_epsilon = 1e-5F;
  double rope_base = 10000;
  RopeScaling rope_scaling;
  LatentShape latent;

  // How it is computed, which changes no result.
  int tp_size = 1;  // of tensor parallelism
  int pp_size = 1;  // of a pipeline
  bool recomputes = false;
  bool deterministic = false;  // see AttentionShape

  // The loss takes so many tokens at a time. With fewer, a GPU would spend more time on reading
  // and writing the output layer's gradient than on computing it.
  int64_t loss_rows = 2048;

  ElementType precision = ElementType::f32;  // as in Model

  Range layers_of(int stage) const { return Range{0, layers}.part(stage, pp_size); }

  int64_t shared_heads() const { return key_value_heads > 0 ? key_value_heads : heads; }
  int64_t head_width() const { return head_size > 0 ? head_size : hidden / heads; }

  // Of latent attention we have only the costs.
  bool has_arithmetic() const { return latent.query_rank == 0; }
};

struct TransformerPreset {
  std::string_view name;
  TransformerConfig config;
  double adamw_learning_rate;
};

std::span<const TransformerPreset> transformer_presets();

}  // namespace synclab
