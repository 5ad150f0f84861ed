// A decoder-only transformer: pre-norm RMSNorm, RoPE, causal attention, a gated feed-forward, and
// no biases.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "model/layers.h"
#include "model/transformer_config.h"

namespace synclab {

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
  const Linear& output() const { return output_ ? *output_ : embedding_; }

  // In the order of the forward pass, which is the order in which they enter the layout.
  TransformerConfig config_;
  ParameterLayout layout_;
  Linear embedding_;  // as a Linear, it can be the output layer
  std::vector<Residual> residuals_;
  Norm final_norm_;
  std::optional<Linear> output_;  // unless the embeddings are tied
};

}  // namespace synclab
