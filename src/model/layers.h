// The parts from which a transformer is put together: plain forward/backward pairs.
#pragma once

#include <string>

#include "model/model.h"

namespace synclab {

// Cuts one allocation into arrays. With no allocation it only measures, so the same code says how
// much memory is needed and where everything lies.
class Carver {
 public:
  Carver() = default;
  explicit Carver(float* memory) : memory_(memory) {}

  float* take(int64_t count) {
    float* start = memory_ == nullptr ? nullptr : memory_ + used_;
    used_ += round_up(count, 64);
    return start;
  }
  int64_t used() const { return used_; }

 private:
  float* memory_ = nullptr;
  int64_t used_ = 0;
};

// What every layer is given, forward and backward.
struct Pass {
  Device& device;
  ParameterStore& store;
  Shape shape;
  const float* rope_angles = nullptr;
  BatchPlace place;
  float loss_weight = 0;  // of a token, for a layer that has a loss of its own
  bool is_recomputing = false;

  void launch(const Kernel& kernel) const { device.launch(Stream::compute, kernel); }
  void gemm(const Gemm& product) const { device.gemm(Stream::compute, product); }
};

// y[tokens, out] = x[tokens, in] W^T, with W[out, in].
class Linear {
 public:
  // The sizes are those of one slice.
  Linear(ParameterLayout& layout, std::string name, int64_t in, int64_t out,
         const Slicing& slicing = {});

  int tensor() const { return tensor_; }

  void forward(const Pass& pass, const float* x, float* y) const;
  void backward(const Pass& pass, const float* x, const float* dy, float* dx) const;

  // backward() without releasing the gradient, for a weight that has a second use.
  void backward_and_keep(const Pass& pass, const float* x, const float* dy, float* dx) const;

 private:
  int tensor_;
  int64_t in_;
  int64_t out_;
};

class Norm {
 public:
  struct Saved {
    float* y;
    float* inverse_rms;
  };

  Norm(ParameterLayout& layout, std::string name, int64_t width, float epsilon);

  Saved carve_saved(Shape shape, Carver& saved) const;
  float* carve_scratch(Shape shape, Carver& scratch) const;

  void forward(const Pass& pass, const float* x, const Saved& saved) const;

  // Adds to dx, which already holds the gradient of the residual path.
  void backward(const Pass& pass, const float* x, const Saved& saved, const float* dy, float* dx,
                float* scratch) const;

 private:
  int tensor_;
  int64_t width_;
  float epsilon_;
};

// What a residual branch computes from its normed input: attention, or a feed-forward network.
// x, y and their gradients are [tokens, hidden]; y and dx are overwritten.
class Block : public Interface {
 public:
  // `saved` is the same memory in forward and backward; `scratch` does not outlive a call.
  struct Memory {
    Carver saved;
    Carver scratch;
    Interface* state = nullptr;
  };

  // For what a micro-batch must keep beside `saved`: things on the host, or of no fixed size.
  virtual std::unique_ptr<Interface> make_state() const { return nullptr; }

  virtual void measure(Shape shape, Memory& memory) const = 0;
  virtual void forward(const Pass& pass, Memory memory, const float* x, float* y) const = 0;
  virtual void backward(const Pass& pass, Memory memory, const float* x, const float* dy,
                        float* dx) const = 0;
};

}  // namespace synclab
