// What DeepSeek's multi-head latent attention costs: its tensors, and products of the right sizes
// in the right order. They compute nothing of use, so this is for a modelled device alone.
#pragma once

#include <string>

#include "model/layers.h"
#include "model/transformer_config.h"

namespace synclab {

class LatentAttention final : public Block {
 public:
  LatentAttention(ParameterLayout& layout, const std::string& name,
                  const TransformerConfig& config);

  void measure(Shape shape, Memory& memory) const override;
  void forward(const Pass& pass, Memory memory, const float* x, float* y) const override;
  void backward(const Pass& pass, Memory memory, const float* x, const float* dy,
                float* dx) const override;

 private:
  // From the hidden vector to a narrow one, which is normed, and from there to the heads.
  struct Projection {
    Linear down;
    Norm norm;
    Linear up;
  };

  LatentShape latent_;
  int64_t heads_;
  int64_t value_size_;
  int64_t key_size_;
  Projection query_;
  Projection key_value_;
  Linear output_;
};

}  // namespace synclab
