#include "model/feed_forward.h"

namespace synclab {

struct FeedForward::Arrays {
  float* gate_up;    // [tokens, 2 width]
  float* activated;  // [tokens, width]
  float* d_gate_up;
  float* d_activated;
};

FeedForward::FeedForward(ParameterLayout& layout, const std::string& name, int64_t hidden,
                         int64_t width, Activation activation)
    : width_(width),
      activation_(formula_of(activation)),
      gate_up_(layout, name + ".gate_up", hidden, 2 * width, Slicing::by_rows({width, width})),
      down_(layout, name + ".down", width, hidden, Slicing::by_columns()) {}

void FeedForward::measure(Shape shape, Memory& memory) const { carve(shape, memory); }

void FeedForward::forward(const Pass& pass, Memory memory, const float* x, float* y) const {
  const Arrays a = carve(pass.shape, memory);
  gate_up_.forward(pass, x, a.gate_up);
  pass.launch(kernels::Gate{activation_, a.gate_up, a.activated, pass.shape.tokens(), width_});
  down_.forward(pass, a.activated, y);
}

void FeedForward::backward(const Pass& pass, Memory memory, const float* x, const float* dy,
                           float* dx) const {
  const Arrays a = carve(pass.shape, memory);
  down_.backward(pass, a.activated, dy, a.d_activated);
  pass.launch(kernels::GateBackward{activation_, a.gate_up, a.d_activated, a.d_gate_up,
                                    pass.shape.tokens(), width_});
  gate_up_.backward(pass, x, a.d_gate_up, dx);
}

FeedForward::Arrays FeedForward::carve(Shape shape, Memory& memory) const {
  const int64_t count = shape.tokens() * width_;
  auto& [saved, scratch, state] = memory;
  return {saved.take(2 * count), saved.take(count), scratch.take(2 * count), scratch.take(count)};
}

}  // namespace synclab
