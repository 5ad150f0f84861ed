#include "model/layers.h"

#include <utility>

namespace synclab {

Linear::Linear(ParameterLayout& layout, std::string name, int64_t in, int64_t out,
               const Slicing& slicing)
    : tensor_(layout.add(std::move(name), out, in, Initial::normal, kEveryWorker, slicing)),
      in_(in),
      out_(out) {}

void Linear::forward(const Pass& pass, const float* x, float* y) const {
  const float* weight = pass.store.acquire(tensor_);
  pass.gemm({as_is(x), transposed(weight), y, pass.shape.tokens(), out_, in_});
  pass.store.release(tensor_);
}

void Linear::backward(const Pass& pass, const float* x, const float* dy, float* dx) const {
  backward_and_keep(pass, x, dy, dx);
  pass.store.release_gradient(tensor_);
}

// dx = dy W and dW = dy^T x.
void Linear::backward_and_keep(const Pass& pass, const float* x, const float* dy, float* dx) const {
  const int64_t tokens = pass.shape.tokens();
  const float* weight = pass.store.acquire(tensor_);
  pass.gemm({as_is(dy), as_is(weight), dx, tokens, in_, out_});
  pass.store.release(tensor_);
  const Gradient dw = pass.store.acquire_gradient(tensor_);
  pass.gemm({transposed(dy), as_is(x), dw.data, out_, in_, tokens, 1, dw.accumulate});
}

Norm::Norm(ParameterLayout& layout, std::string name, int64_t width, float epsilon)
    : tensor_(layout.add(std::move(name), 1, width, Initial::ones)),
      width_(width),
      epsilon_(epsilon) {}

Norm::Saved Norm::carve_saved(Shape shape, Carver& saved) const {
  return {saved.take(shape.tokens() * width_), saved.take(shape.tokens())};
}

float* Norm::carve_scratch(Shape shape, Carver& scratch) const {
  return scratch.take(ceil_div(shape.tokens(), kernels::RmsNormBackward::kBand) * width_);
}

void Norm::forward(const Pass& pass, const float* x, const Saved& saved) const {
  const float* weight = pass.store.acquire(tensor_);
  pass.launch(kernels::RmsNorm{x, weight, saved.y, saved.inverse_rms, pass.shape.tokens(), width_,
                               epsilon_});
  pass.store.release(tensor_);
}

void Norm::backward(const Pass& pass, const float* x, const Saved& saved, const float* dy,
                    float* dx, float* scratch) const {
  const float* weight = pass.store.acquire(tensor_);
  const kernels::RmsNormBackward by_band{x,  weight,  saved.inverse_rms,   dy,
                                         dx, scratch, pass.shape.tokens(), width_};
  pass.launch(by_band);
  pass.store.release(tensor_);
  const Gradient dw = pass.store.acquire_gradient(tensor_);
  pass.launch(kernels::SumRows{scratch, dw.data, by_band.items(), width_, dw.accumulate});
  pass.store.release_gradient(tensor_);
}

}  // namespace synclab
