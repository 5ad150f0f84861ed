#include "model/layers/layers.h"

#include <utility>

namespace synclab {
namespace {

// A gain's gradient is a sum over all tokens, made in two levels.
constexpr int64_t kSumParts = 32;

}  // namespace

void Pass::add(std::initializer_list<View> terms, View sum, int64_t count) const {
  kernels::Arrays<const std::byte> inputs;
  for (const View& term : terms) inputs.add(term.data);
  add_up(device, Stream::compute, inputs, {{sum.data}, 1}, count, sum.type);
}

Linear::Linear(ParameterLayout& layout, std::string name, int64_t in, int64_t out,
               const Slicing& slicing)
    : tensor_(layout.add(std::move(name), out, in, Initial::normal, kEveryWorker, slicing)),
      in_(in),
      out_(out) {}

void Linear::forward(const Pass& pass, View x, View y) const {
  const View weight = pass.store.acquire_weights(tensor_);
  pass.multiply({{x}, transpose(weight), {y}, pass.shape.tokens(), out_, in_});
  pass.store.release(tensor_);
}

void Linear::backward(const Pass& pass, View x, View dy, View dx) const {
  backward_input(pass, dy, dx);
  backward_weight(pass, x, dy);
  pass.store.release_gradient(tensor_);
}

// dx = dy W
void Linear::backward_input(const Pass& pass, View dy, View dx, bool adds) const {
  const View weight = pass.store.acquire_weights(tensor_);
  pass.multiply({{dy}, {weight}, {dx}, pass.shape.tokens(), in_, out_, 1, adds});
  pass.store.release(tensor_);
}

// dW = dy^T x, in fp32 whatever the operands are.
void Linear::backward_weight(const Pass& pass, View x, View dy, bool adds) const {
  const Gradient dw = pass.store.acquire_gradient(tensor_);
  pass.multiply(
      {transpose(dy), {x}, {dw.data}, out_, in_, pass.shape.tokens(), 1, dw.accumulate || adds});
}

Norm::Norm(ParameterLayout& layout, std::string name, int64_t width, float epsilon, int tp_size)
    : tensor_(layout.add(std::move(name), 1, width, Initial::ones)),
      width_(width),
      epsilon_(epsilon),
      tp_size_(tp_size) {}

Norm::Saved Norm::carve_saved(Shape shape, ElementType precision, Carver& saved) const {
  return {saved.take(shape.tokens() * width_, precision), saved.take_floats(shape.tokens())};
}

float* Norm::carve_scratch(Shape shape, Carver& scratch) const {
  const int64_t bands = ceil_div(shape.tokens(), kernels::RmsNormBackward::kBand);
  return scratch.take_floats((kSumParts + bands) * width_);
}

void Norm::forward(const Pass& pass, View x, const Saved& saved,
                   const std::optional<Addition>& addition) const {
  const View weight = pass.store.acquire_weights(tensor_);
  const Addition input = addition.value_or(Addition{x, {}});
  pass.launch_typed([&]<class T>(T) {
    return kernels::RmsNormAs<T>{input.before.as<T>(),
                                 weight.as<T>(),
                                 saved.y.as<T>(),
                                 saved.inverse_rms,
                                 pass.shape.tokens(),
                                 width_,
                                 epsilon_,
                                 input.branch.as<T>(),
                                 x.as<T>()};
  });
  pass.store.release(tensor_);
}

void Norm::backward(const Pass& pass, View x, const Saved& saved, View dy, View dx, bool adds,
                    float* scratch) const {
  const View weight = pass.store.acquire_weights(tensor_);
  const float* partial = scratch + kSumParts * width_;
  pass.launch_typed([&]<class T>(T) {
    return kernels::RmsNormBackwardAs<T>{x.as<T>(),
                                         weight.as<T>(),
                                         saved.inverse_rms,
                                         dy.as<T>(),
                                         dx.as<T>(),
                                         scratch + kSumParts * width_,
                                         pass.shape.tokens(),
                                         width_,
                                         1 / static_cast<float>(tp_size_),
                                         adds};
  });
  pass.store.release(tensor_);

  int64_t rows = ceil_div(pass.shape.tokens(), kernels::RmsNormBackward::kBand);
  if (rows > 2 * kSumParts) {
    pass.launch(kernels::SumRows{partial, scratch, rows, width_, false, kSumParts});
    partial = scratch;
    rows = kSumParts;
  }
  const Gradient dw = pass.store.acquire_gradient(tensor_);
  pass.launch(kernels::SumRows{partial, dw.data, rows, width_, dw.accumulate});
  pass.store.release_gradient(tensor_);
}

}  // namespace synclab
