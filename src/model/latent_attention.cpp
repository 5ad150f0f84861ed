#include "model/latent_attention.h"

#include "core/error.h"

namespace synclab {

// The rotary part of the keys is one for all heads, and leaves before the norm.
LatentAttention::LatentAttention(ParameterLayout& layout, const std::string& name,
                                 const TransformerConfig& config)
    : latent_(config.latent),
      heads_(config.heads),
      value_size_(config.head_width()),
      key_size_(value_size_ + latent_.rotary_size),
      query_{{layout, name + ".query.down", config.hidden, latent_.query_rank},
             {layout, name + ".query.norm", latent_.query_rank, config.norm_epsilon},
             {layout, name + ".query.up", latent_.query_rank, heads_ * key_size_}},
      key_value_{
          {layout, name + ".key_value.down", config.hidden,
           latent_.key_value_rank + latent_.rotary_size},
          {layout, name + ".key_value.norm", latent_.key_value_rank, config.norm_epsilon},
          {layout, name + ".key_value.up", latent_.key_value_rank, 2 * heads_ * value_size_}},
      output_(layout, name + ".output", heads_ * value_size_, config.hidden) {}

// As Attention does, and the narrow vectors before and after their norms.
void LatentAttention::measure(Shape shape, Memory& memory) const {
  const int64_t by_head =
      shape.tokens() * heads_ * (2 * key_size_ + 2 * value_size_ + shape.length);
  memory.saved.take(by_head + 2 * shape.tokens() * (latent_.query_rank + latent_.key_value_rank));
  memory.scratch.take(by_head);
}

void LatentAttention::forward(const Pass& pass, Memory /*memory*/, const float* x, float* y) const {
  if (pass.device.computes()) refuse("latent attention has no arithmetic; use --device modelled");
  const int64_t t = pass.shape.length;
  const int64_t matrices = pass.shape.sequences * heads_;
  for (const Projection* each : {&query_, &key_value_}) {
    each->down.forward(pass, x, nullptr);
    each->norm.forward(pass, nullptr, {});
    each->up.forward(pass, nullptr, nullptr);
  }
  pass.gemm({{}, {}, nullptr, t, t, key_size_, matrices});
  pass.launch(kernels::CausalSoftmax{nullptr, matrices, t});
  pass.gemm({{}, {}, nullptr, t, value_size_, t, matrices});
  output_.forward(pass, nullptr, y);
}

void LatentAttention::backward(const Pass& pass, Memory /*memory*/, const float* x, const float* dy,
                               float* dx) const {
  const int64_t t = pass.shape.length;
  const int64_t matrices = pass.shape.sequences * heads_;
  output_.backward(pass, nullptr, dy, nullptr);
  pass.gemm({{}, {}, nullptr, t, t, value_size_, matrices});
  pass.gemm({{}, {}, nullptr, t, value_size_, t, matrices});
  pass.launch(kernels::CausalSoftmaxBackward{nullptr, nullptr, matrices, t});
  pass.gemm({{}, {}, nullptr, t, key_size_, t, 2 * matrices});  // for the queries and the keys
  for (const Projection* each : {&key_value_, &query_}) {
    each->up.backward(pass, nullptr, nullptr, nullptr);
    each->norm.backward(pass, nullptr, {}, nullptr, nullptr, nullptr);
    each->down.backward(pass, x, nullptr, dx);
  }
}

}  // namespace synclab
