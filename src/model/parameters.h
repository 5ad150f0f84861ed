// Where a model's tensors lie in the flat parameter array, and how layers get at them.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "core/interface.h"
#include "core/range.h"
#include "device/device.h"

namespace synclab {

enum class Initial { normal, ones };

// As the holder of a tensor that is not an expert's.
inline constexpr int kEveryWorker = -1;

struct Tensor {
  std::string name;
  Range range;
  int64_t columns = 0;  // row-major
  Initial initial = Initial::normal;
  int holder = kEveryWorker;  // or the one member of each expert-parallel group that has it
  int64_t origin = 0;         // where it begins in the whole model, which decides its first values
};

// Writes a tensor's values, from its element `first` on. Any rank may ask for any part, so a server
// can make its shard without being sent anything.
using Weights = std::function<void(const Tensor& tensor, int64_t first, std::span<float> values)>;

// Those with which training starts from nothing. They depend on the seed alone.
Weights seeded_weights(uint64_t seed);

// Tensors lie end to end in the order of the forward pass, so backward completes their gradients
// from the end of the array to its start.
class ParameterLayout {
 public:
  // Returns the tensor's number.
  int add(std::string name, int64_t rows, int64_t columns, Initial initial = Initial::normal,
          int holder = kEveryWorker);

  // The tensors of one holder, end to end.
  ParameterLayout held_by(int holder) const;

  const std::vector<Tensor>& tensors() const { return tensors_; }
  int64_t count() const { return tensors_.empty() ? 0 : tensors_.back().range.end(); }

  // Writes any range of the array.
  void initialise(Device& device, const Weights& weights, Range range, const Buffer& values) const;

 private:
  std::vector<Tensor> tensors_;
};

struct Gradient {
  float* data = nullptr;
  bool accumulate = false;  // add to what is there; otherwise overwrite it
};

// Layers keep no pointers to parameters: they borrow them from here for each use. These calls are
// also the moments at which communication makes progress.
class ParameterStore : public Interface {
 public:
  virtual const float* acquire(int tensor) = 0;
  virtual void release(int tensor) = 0;

  virtual Gradient acquire_gradient(int tensor) = 0;

  // The gradient is complete. From here on the tensor itself may be updated at any moment.
  virtual void release_gradient(int tensor) = 0;
};

}  // namespace synclab
