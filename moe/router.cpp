#include "moe/router.h"

#include <numeric>

#include "moe/growing_buffer.h"

namespace synclab::moe {

Router::Router(const MoeConfig& config, Shape shape, Block::Memory& memory)
    : logits_(memory.saved.take(shape.tokens() * config.experts)),
      router_{
          .logits = logits_,
          .scores = memory.saved.take(shape.tokens() * config.experts),
          .log_sums = memory.saved.take(shape.tokens()),
          .chosen = reinterpret_cast<int32_t*>(memory.saved.take(shape.tokens() * config.top_k)),
          .weights = memory.saved.take(shape.tokens() * config.top_k),
          .aux_slopes = memory.saved.take(shape.sequences * config.experts),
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
      bias_(memory.scratch.take(config.experts)),
      merits_(memory.scratch.take(shape.tokens() * (config.experts + config.groups))),
      token_losses_(memory.scratch.take(2 * shape.tokens())),
      loss_sums_(
          reinterpret_cast<double*>(memory.scratch.take(sizeof(RouterLosses) / kFloatBytes))),
      d_weights_(memory.scratch.take(shape.tokens() * config.top_k)) {}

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
    pass.launch(kernels::Total{token_losses_ + i * tokens, loss_sums_ + i, tokens});
  pass.device.copy(Stream::compute, view_of(loss_sums_, sizeof(RouterLosses), kind), losses);
}

const float* Router::backward(const Pass& pass) const {
  pass.launch(kernels::RouterBackward{router_, d_weights_, merits_, pass.loss_weight});
  return merits_;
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
