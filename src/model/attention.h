// Causal attention with rotary positions, in which a run of query heads may share a key and a
// value.
#pragma once

#include <string>
#include <vector>

#include "model/layers.h"
#include "model/transformer_config.h"

namespace synclab {

class Attention final : public Block {
 public:
  Attention(ParameterLayout& layout, const std::string& name, const TransformerConfig& config);

  void measure(Shape shape, Memory& memory) const override;
  void forward(const Pass& pass, Memory memory, const float* x, float* y) const override;
  void backward(const Pass& pass, Memory memory, const float* x, const float* dy,
                float* dx) const override;

 private:
  struct Arrays;
  enum class Part { q, k, v, merged };

  Arrays carve(Shape shape, Memory& memory) const;
  kernels::MoveHeads move(const Pass& pass, Part part, float* by_token, float* by_head,
                          bool to_heads) const;
  float scale() const;

  int64_t heads_;
  int64_t shared_heads_;  // of keys, and of values
  int64_t head_size_;
  Linear qkv_;  // the rows of the queries' heads, then of the keys', then of the values'
  Linear output_;
};

// The table that kernels::MoveHeads takes: position p turns pair i by p base^(-2i / head_size),
// before any scaling.
std::vector<float> rope_angles(int64_t length, const TransformerConfig& config);

}  // namespace synclab
