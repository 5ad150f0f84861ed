// The dense feed-forward block: down(activation(gate(x)) up(x)).
#pragma once

#include <string>

#include "model/layers.h"
#include "model/transformer_config.h"

namespace synclab {

constexpr kernels::Activation formula_of(Activation activation) {
  return activation == Activation::gelu ? kernels::kGelu : kernels::kSilu;
}

class FeedForward final : public Block {
 public:
  // `width` is that of one slice.
  FeedForward(ParameterLayout& layout, const std::string& name, int64_t hidden, int64_t width,
              Activation activation);

  void measure(Shape shape, Memory& memory) const override;
  void forward(const Pass& pass, Memory memory, const float* x, float* y) const override;
  void backward(const Pass& pass, Memory memory, const float* x, const float* dy,
                float* dx) const override;

 private:
  struct Arrays;

  Arrays carve(Shape shape, Memory& memory) const;

  int64_t width_;
  kernels::Activation activation_;
  Linear gate_up_;
  Linear down_;
};

}  // namespace synclab
