// A decoder-only transformer: pre-norm RMSNorm, RoPE, causal attention, a gated GELU feed-forward,
// no biases, and one table for both the embedding and the output.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "model/layers.h"

namespace synclab {

struct TransformerConfig {
  int64_t vocabulary = 0;
  int64_t hidden = 0;
  int64_t layers = 0;
  int64_t heads = 0;
  int64_t feed_forward = 0;
  float norm_epsilon = 1e-5F;
  double rope_base = 10000;
};

struct TransformerPreset {
  std::string_view name;
  TransformerConfig config;
  double adamw_learning_rate;
};

std::span<const TransformerPreset> transformer_presets();

class Transformer final : public Model {
 public:
  // A layer's feed-forward block, or null for the dense one.
  using MakeBlock = std::function<std::unique_ptr<Block>(ParameterLayout&, int layer)>;

  explicit Transformer(const TransformerConfig& config, const MakeBlock& make_block = {});

  const ParameterLayout& layout() const override { return layout_; }
  int64_t activation_bytes(Shape largest) const override;
  std::unique_ptr<MicroBatch> make_micro_batch(Device& device, Shape largest) const override;

 private:
  class Run;
  struct Activations;

  // x += block(norm(x)).
  struct Residual {
    Norm norm;
    std::unique_ptr<Block> block;
  };

  std::vector<Residual> make_residuals(const MakeBlock& make_block);
  Activations carve(Shape largest, Carver& memory) const;

  // In the order of the forward pass, which is the order in which they enter the layout.
  TransformerConfig config_;
  ParameterLayout layout_;
  Linear embedding_;  // as a Linear, it is the output layer
  std::vector<Residual> residuals_;
  Norm final_norm_;
};

}  // namespace synclab
