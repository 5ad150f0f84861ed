#include "model/layers/feed_forward.h"

namespace synclab {

void Gate::forward(const Pass& pass, View gate_up, View y, int64_t rows) const {
  pass.launch_typed([&]<class T>(T) {
    return kernels::GateAs<T>{f, gate_up.as<T>(), y.as<T>(), rows, width};
  });
}

void Gate::backward(const Pass& pass, View gate_up, View dy, View d_gate_up, int64_t rows) const {
  pass.launch_typed([&]<class T>(T) {
    return kernels::GateBackwardAs<T>{f,    gate_up.as<T>(), dy.as<T>(), d_gate_up.as<T>(),
                                      rows, width,           dy.as<T>()};
  });
}

struct FeedForward::Arrays {
  View gate_up;    // [tokens, 2 width]
  View activated;  // [tokens, width]; in backward at first its gradient
  View d_gate_up;
};

FeedForward::FeedForward(ParameterLayout& layout, const std::string& name, int64_t hidden,
                         int64_t width, Activation activation)
    : gate_{formula_of(activation), width},
      gate_up_(layout, name + ".gate_up", hidden, 2 * width, Slicing::by_rows({width, width})),
      down_(layout, name + ".down", width, hidden, Slicing::by_columns()) {}

double FeedForward::flops_per_token(int64_t /*length*/) const {
  return gate_up_.flops_per_token() + down_.flops_per_token();
}

void FeedForward::measure(Shape shape, Memory& memory) const { carve(shape, memory); }

void FeedForward::forward(const Pass& pass, Memory memory, View x, View y) const {
  const Arrays a = carve(pass.shape, memory);
  gate_up_.forward(pass, x, a.gate_up);
  gate_.forward(pass, a.gate_up, a.activated, pass.shape.tokens());
  down_.forward(pass, a.activated, y);
}

void FeedForward::backward(const Pass& pass, Memory memory, View x, View dy, View dx) const {
  const Arrays a = carve(pass.shape, memory);
  down_.backward_input(pass, dy, a.activated);
  gate_.backward(pass, a.gate_up, a.activated, a.d_gate_up, pass.shape.tokens());
  down_.backward_weight(pass, a.activated, dy);
  pass.store.release_gradient(down_.tensor());
  gate_up_.backward(pass, x, a.d_gate_up, dx);
}

FeedForward::Arrays FeedForward::carve(Shape shape, Memory& memory) const {
  const int64_t count = shape.tokens() * gate_.width;
  auto& [type, saved, scratch, state] = memory;
  return {saved.take(2 * count, type), scratch.take(count, type), scratch.take(2 * count, type)};
}

}  // namespace synclab
