// A model with its parameters on one device, and no backend.
#pragma once

#include "model/model.h"

namespace synclab::testing {

class LoneModel final : public ParameterStore {
 public:
  LoneModel(Device& device, const Model& model, Shape shape, uint64_t seed)
      : parameters(device.allocate(model.layout().count(), model.precision())),
        gradients(device.allocate_floats(model.layout().count())),
        layout_(model.layout()),
        micro_batch_(std::move(model.allocate_micro_batches(device, shape, 1, {})[0])) {
    layout_.initialise(device, seeded_weights(seed), {0, layout_.count()}, parameters);
  }

  // The mean loss, if it is asked for.
  double forward(const Batch& batch, bool with_loss = true) {
    const auto tokens = static_cast<float>(batch.shape.tokens());
    micro_batch_->forward(batch, 1 / tokens, *this);
    return with_loss ? micro_batch_->loss_sum() / tokens : 0;
  }

  void backward() { micro_batch_->backward(*this); }

  View acquire_weights(int tensor) override { return View(parameters) + begin(tensor); }
  const float* acquire(int tensor) override { return parameters.floats() + begin(tensor); }
  void release(int /*tensor*/) override {}
  Gradient acquire_gradient(int tensor) override { return {gradients.floats() + begin(tensor)}; }
  void release_gradient(int tensor) override { released.push_back(tensor); }

  Allocation parameters;
  Allocation gradients;
  std::vector<int> released;

 private:
  int64_t begin(int tensor) const { return layout_.tensors()[tensor].range.begin; }

  const ParameterLayout& layout_;
  std::unique_ptr<MicroBatch> micro_batch_;
};

}  // namespace synclab::testing
