#include "model/optimizer.h"

#include <algorithm>
#include <cmath>

namespace synclab {
namespace {

// PyTorch's defaults.
constexpr double kBeta1 = 0.9;
constexpr double kBeta2 = 0.999;
constexpr double kEpsilon = 1e-8;
constexpr double kClipEpsilon = 1e-6;

}  // namespace

Optimizer::Optimizer(Device& device, const OptimizerOptions& options, std::span<const Range> pieces)
    : device_(device), options_(options) {
  int64_t blocks = 0;
  for (const Range& piece : pieces) {
    pieces_.push_back({piece, owned_, blocks});
    owned_ += piece.count;
    blocks += kernels::blocks(piece.count);
  }
  moments_ = device.allocate_floats(options.state_floats(owned_));
  squares_ = device.allocate_floats(blocks);
}

void Optimizer::begin_step(int64_t step) {
  const double rate = options_.learning_rate;
  rule_ = {.gradient_scale = static_cast<float>(options_.gradient_scale),
           .step_size = static_cast<float>(rate),
           .keep = static_cast<float>(1 - rate * options_.weight_decay)};
  if (options_.kind == OptimizerKind::sgd) return;
  const auto correction = [&](double beta) { return 1 - std::pow(beta, step + 1); };
  rule_.step_size = static_cast<float>(rate / correction(kBeta1));
  rule_.beta1 = static_cast<float>(kBeta1);
  rule_.beta2 = static_cast<float>(kBeta2);
  rule_.one_minus_beta1 = static_cast<float>(1 - kBeta1);
  rule_.one_minus_beta2 = static_cast<float>(1 - kBeta2);
  rule_.variance_scale = static_cast<float>(1 / correction(kBeta2));
  rule_.epsilon = static_cast<float>(kEpsilon);
}

kernels::UpdateRule Optimizer::rule(int64_t piece, const Buffer& parameters) const {
  kernels::UpdateRule rule = rule_;
  rule.parameters = parameters.floats();
  rule.squares = squares_.floats() + pieces_[piece].first_block;
  if (options_.kind == OptimizerKind::adamw) {
    rule.mean = moments_.floats() + pieces_[piece].first_state;
    rule.variance = rule.mean + owned_;
  }
  return rule;
}

void Optimizer::update(Stream stream, int64_t piece, const Buffer& gradient,
                       const Buffer& parameters) {
  device_.launch(stream, kernels::SumAndUpdate{.gradients = {{gradient.floats()}, 1},
                                               .rule = rule(piece, parameters),
                                               .count = gradient.count});
}

void Optimizer::measure(Stream stream, int64_t piece, const Buffer& gradient) {
  float* squares = squares_.floats() + pieces_[piece].first_block;
  device_.launch(stream, kernels::SumSquares{gradient.floats(), squares, gradient.count});
}

double Optimizer::squares(Stream stream) { return total(device_, squares_, stream); }

std::vector<PieceState> Optimizer::state(
    const std::function<Buffer(int64_t)>& parameters_of) const {
  std::vector<PieceState> states;
  for (const auto& [range, first_state, first_block] : pieces_) {
    PieceState& state = states.emplace_back(PieceState{range, parameters_of(std::ssize(states))});
    if (options_.kind != OptimizerKind::adamw) continue;
    state.mean = moments_.slice({first_state, range.count});
    state.variance = moments_.slice({owned_ + first_state, range.count});
  }
  return states;
}

void Optimizer::clip_by(double all_squares) {
  if (std::isnan(all_squares)) return;
  const double scale =
      options_.clip / (options_.gradient_scale * std::sqrt(all_squares) + kClipEpsilon);
  rule_.gradient_scale = static_cast<float>(options_.gradient_scale * std::min(1.0, scale));
}

}  // namespace synclab
