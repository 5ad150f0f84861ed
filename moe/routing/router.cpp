#include "moe/routing/router.h"

#include <numeric>

#include "moe/dispatch/growing_buffer.h"

namespace synclab::moe {

Router::Router(const MoeConfig& config, Shape shape, Block::Memory& memory)
    : logits_(memory.saved.take_floats(shape.tokens() * config.experts)),
      router_{.logits = logits_,
              .scores = memory.saved.take_floats(shape.tokens() * config.experts),
              .log_sums = memory.saved.take_floats(shape.tokens()),
              .chosen = memory.saved.take_array<int32_t>(shape.tokens() * config.top_k),
              .weights = memory.saved.take_floats(shape.tokens() * config.top_k),
              .aux_slopes = memory.saved.take_floats(shape.sequences * config.experts),
              .sequences = shape.sequences,
              .length = shape.length,
              .experts = config.experts,
              .top_k = config.top_k,
              .groups = config.groups,
              .top_groups = config.top_groups,
              .is_sigmoid = config.scoring == Scoring::sigmoid,
              .normalises = config.normalise,
              .scale = static_cast<float>(config.scale),
              .aux_loss = static_cast<float>(config.aux_loss),
              .z_loss = static_cast<float>(config.z_loss)},
      bias_(memory.scratch.take_floats(config.experts)),
      merits_(memory.scratch.take_floats(shape.tokens() * (config.experts + config.groups))),
      token_losses_(memory.scratch.take_floats(2 * shape.tokens())),
      loss_sums_(memory.scratch.take_array<double>(2 + total_scratch(shape.tokens()))),
      d_weights_(memory.scratch.take_floats(shape.tokens() * config.top_k)),
      d_logits_(memory.precision == ElementType::f32
                    ? View(merits_)
                    : memory.scratch.take(shape.tokens() * config.experts, memory.precision)) {}

void Router::forward(const Pass& pass, std::span<const float> bias, std::span<const int32_t> forced,
                     const Buffer& losses) const {
  const MemoryKind kind = pass.device.memory_kind();
  const auto upload = [&](auto values, void* to) {
    const auto bytes = static_cast<int64_t>(values.size_bytes());
    pass.device.copy(Stream::compute, view_of(values.data(), bytes, MemoryKind::host),
                     view_of(to, bytes, kind));
  };
  const int64_t tokens = router_.tokens();
  forced.empty() ? upload(bias, bias_) : upload(forced, router_.chosen);
  pass.launch(kernels::ChooseExperts{router_, forced.empty() ? bias_ : nullptr, merits_});
  pass.launch(kernels::CountChoices{router_});
  pass.launch(kernels::RouterLosses{router_, token_losses_, token_losses_ + tokens});
  for (const int i : {0, 1})
    queue_total(pass.device, Stream::compute, token_losses_ + i * tokens, tokens, loss_sums_ + 2,
                loss_sums_ + i);
  pass.device.copy(Stream::compute, view_of(loss_sums_, sizeof(RouterLosses), kind), losses);
}

View Router::backward(const Pass& pass) const {
  pass.launch(kernels::RouterBackward{router_, d_weights_, merits_, pass.loss_weight});
  if (d_logits_.type == ElementType::bf16)
    pass.launch(kernels::Encode<kernels::Bf16>{merits_, d_logits_.as<kernels::Bf16>(),
                                               router_.tokens() * router_.experts});
  return d_logits_;
}

void update_bias(std::span<float> bias, std::span<const double> loads, double rate) {
  const double mean =
      std::accumulate(loads.begin(), loads.end(), 0.0) / static_cast<double>(loads.size());
  for (size_t expert = 0; expert < bias.size(); ++expert) {
    if (loads[expert] != mean)
      bias[expert] += static_cast<float>(loads[expert] < mean ? rate : -rate);
  }
}

}  // namespace synclab::moe
