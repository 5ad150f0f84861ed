// A layer's router: the arrays and launches of the kernels in device/kernels/router.h.
#pragma once

#include <span>

#include "model/layers/layers.h"
#include "moe/config.h"

namespace synclab::moe {

// Sums over the tokens, with their coefficients.
struct RouterLosses {
  double aux = 0;
  double z = 0;
};

// A view of a block's memory, made anew for each pass.
class Router {
 public:
  Router(const MoeConfig& config, Shape shape, Block::Memory& memory);

  float* logits() const { return logits_; }  // [tokens, experts], in fp32 under any precision
  const int32_t* chosen() const { return router_.chosen; }
  const float* weights() const { return router_.weights; }

  // From the logits, which the caller has written. The experts are `forced`, or else chosen with
  // `bias`. `losses` gets a RouterLosses. All three are the host's, and in use until the compute
  // stream has got here.
  void forward(const Pass& pass, std::span<const float> bias, std::span<const int32_t> forced,
               const Buffer& losses) const;

  // The caller writes these, by choice, and backward() returns the logits' gradient.
  float* d_weights() const { return d_weights_; }
  View backward(const Pass& pass) const;

 private:
  float* logits_;
  kernels::Router router_;
  float* bias_;
  float* merits_;  // in backward the logits' gradient
  float* token_losses_;
  double* loss_sums_;  // a RouterLosses, and then scratch
  float* d_weights_;
  View d_logits_;  // in the type of the activations
};

// bias += rate sign(mean - load).
void update_bias(std::span<float> bias, std::span<const double> loads, double rate);

}  // namespace synclab::moe
