// The experts of one layer that a rank has: gated feed-forward networks, each run on the rows that
// have come for it.
#pragma once

#include <string>
#include <vector>

#include "model/layers/feed_forward.h"
#include "moe/layer/runtime.h"

namespace synclab::moe {

class Experts {
 public:
  // What one exchange's forward pass keeps for its backward pass.
  struct Saved {
    GrowingBuffer memory;
    GrowingBuffer d_weights;  // by arrival; these must outlast the next part's scratch
  };

  // Adds every expert's tensors, each with its home as its holder.
  Experts(ParameterLayout& layout, const std::string& name, const Setup& setup, int index);

  void fetch_replicas(const Pass& pass, Runtime& runtime) const;

  // Each row becomes its route's weight times its expert's result.
  void forward(const Pass& pass, Runtime& runtime, const Exchange& exchange, Saved& saved) const;

  // Each row becomes the gradient of that input. `begun` is by slot, and tells whose gradient holds
  // an earlier part's already. Returns the weights' gradients, by arrival.
  const float* backward(const Pass& pass, Runtime& runtime, const Exchange& exchange, Saved& saved,
                        std::vector<bool>& begun) const;

  // After the last part.
  void release_gradients(const Pass& pass, Runtime& runtime, std::vector<bool>& begun) const;

 private:
  enum Matrix { gate_up, down };
  struct Arrays;

  using Slots = std::span<const SlotLoad>;

  Arrays carve(const Pass& pass, Runtime& runtime, Saved& saved, int64_t rows) const;
  std::vector<Slots> in_groups(const Pass& pass, Runtime& runtime, Slots slots) const;
  int tensor(int slot, Matrix matrix) const {
    return first_tensor_ + 2 * placement_.expert_in(slot) + matrix;
  }
  int64_t inputs_of(Matrix matrix) const { return matrix == gate_up ? hidden_ : gate_.width; }
  int64_t outputs_of(Matrix matrix) const { return matrix == gate_up ? 2 * gate_.width : hidden_; }
  Range range_of(Matrix matrix) const;
  std::optional<int64_t> loan_of(Runtime& runtime, int slot) const;
  void multiply(const Pass& pass, Runtime& runtime, Slots slots, Matrix matrix, Phase phase,
                View from, View to) const;
  void add_gradients(const Pass& pass, Runtime& runtime, Slots slots, Matrix matrix, View x,
                     View dy, const std::vector<bool>& begun) const;
  Gradient gradient(const Pass& pass, Runtime& runtime, int slot, Matrix matrix,
                    const std::vector<bool>& begun) const;
  int owner_of(Runtime& runtime, int slot) const;

  const Placement& placement_;
  int index_;
  int64_t hidden_;
  Gate gate_;
  int first_tensor_;
};

}  // namespace synclab::moe
