// What the trainer needs of a model.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "model/model_parallel_group.h"

namespace synclab {

struct Shape {
  int64_t sequences = 0;
  int64_t length = 0;

  int64_t tokens() const { return sequences * length; }
};

// Where some samples stand in a run.
struct BatchPlace {
  int64_t step = 0;
  int64_t first_sample = 0;  // in the step's whole batch
};

struct Batch {
  Shape shape;
  std::vector<int32_t> inputs;
  std::vector<int32_t> targets;
  BatchPlace place;
};

// One micro-batch on its way through a model. It owns the activations, and can be used again
// after its backward pass.
class MicroBatch : public Interface {
 public:
  // The gradients will be those of `loss_weight` times the sum of the tokens' losses.
  virtual void forward(const Batch& batch, float loss_weight, ParameterStore& store) = 0;

  // Releases the gradient of every tensor of its stage, from the last to the first.
  virtual void backward(ParameterStore& store) = 0;

  // Of the latest forward pass, on the last stage. Waits for the device.
  virtual double loss_sum() = 0;

  // Of all passes whose backward has run since the last call. If the device has caught up, this
  // does not go to it.
  virtual double take_losses() { return loss_sum(); }
};

class Model : public Interface {
 public:
  virtual const ParameterLayout& layout() const = 0;

  // Of its activations and working weights.
  virtual ElementType precision() const { return ElementType::f32; }

  // The arithmetic that one sample needs, forward and backward, with nothing computed twice. 0 if
  // it is not known.
  virtual double flops_per_sample(int64_t /*length*/) const { return 0; }

  // The floats that ModelParallelGroup::term() must have room for.
  virtual int64_t term_count(Shape /*largest*/) const { return 0; }

  // A stage's, with so many micro-batches under way.
  virtual int64_t activation_bytes(Shape largest, int stage, int64_t micro_batches) const = 0;
  virtual std::vector<std::unique_ptr<MicroBatch>> allocate_micro_batches(
      Device& device, Shape largest, int64_t count, const ModelContext& context) const;

  // Deprecated. By default each of these two calls the other, so a model overrides one.
  virtual std::vector<std::unique_ptr<MicroBatch>> make_micro_batches(
      Device& device, Shape largest, int64_t count, const struct Surroundings& surroundings) const;
};

}  // namespace synclab
