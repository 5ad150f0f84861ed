// Where a model's tensors lie in the flat parameter array, and how layers get at them.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "core/interface.h"
#include "core/range.h"
#include "device/device.h"

namespace synclab {

enum class Initial { normal, ones, zeros };

enum class Phase { forward, backward };

constexpr const char* name_of(Phase phase) {
  return phase == Phase::forward ? "forward" : "backward";
}

// As the holder of a tensor that is not an expert's.
inline constexpr int kEveryWorker = -1;

// As the stage of a table that the first and the last stage of a pipeline share.
inline constexpr int kBothEnds = -1;

struct Tensor {
  std::string name;
  Range range;
  int64_t columns = 0;  // row-major
  Initial initial = Initial::normal;
  int holder = kEveryWorker;  // or the one member of each expert-parallel group that has it
  int64_t origin = 0;         // where it begins in the whole model, which decides its first values
  int layer = 0;
  int stage = 0;

  // The tensor is this sequence of lengths, over and over, and each tensor-parallel rank has
  // an equal part of each. Empty if every tensor-parallel rank has all of it.
  std::vector<int64_t> segments;

  // Or else they have its rows in turn, and the first ranks one more than the others.
  bool is_cut_unevenly = false;

  // If it is several matrices one above the other: a tensor-parallel rank's rows of each.
  std::vector<int64_t> stacked{};
};

// The same tensors of one rank, with each of stacked matrices as one of its own.
std::vector<Tensor> unstacked(std::span<const Tensor> tensors);

// How tensor parallelism cuts a matrix.
struct Slicing {
  enum class Axis { none, rows, columns };

  static Slicing by_columns() { return {Axis::columns}; }

  // `stacked` has a tensor-parallel rank's rows of each of several matrices that lie one above the
  // other.
  static Slicing by_rows(std::vector<int64_t> stacked = {}) {
    return {Axis::rows, std::move(stacked)};
  }

  Axis axis = Axis::none;
  std::vector<int64_t> stacked{};
  int64_t all_rows = 0;  // of one matrix on all ranks together, if they need not divide evenly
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
  // Some elements that follow each other both here and in the whole model.
  struct Run {
    const Tensor& whole;
    int64_t first;  // within that tensor
    Range range;    // here
  };

  explicit ParameterLayout(int tp_size = 1) : tp_size_(tp_size) {}

  // Of the tensors that are added next.
  void enter(int layer, int stage = 0) {
    layer_ = layer;
    stage_ = stage;
  }

  // Returns the tensor's number. The sizes are those of one tensor-parallel rank.
  int add(std::string name, int64_t rows, int64_t columns, Initial initial = Initial::normal,
          int holder = kEveryWorker, const Slicing& slicing = {});

  // One tensor-parallel rank's part of some tensors, end to end. It refers to this layout.
  ParameterLayout part(const std::vector<int>& numbers, int tp_rank) const;

  const std::vector<Tensor>& tensors() const { return tensors_; }
  int64_t count() const { return tensors_.empty() ? 0 : tensors_.back().range.end(); }

  // Of a part's tensors, in the whole model.
  const std::vector<int>& numbers() const { return numbers_; }

  void for_each_run(Range range, const std::function<void(const Run&)>& visit) const;

  // Writes any range of the array, in fp32 or bf16.
  void initialise(Device& device, const Weights& weights, Range range, const Buffer& values) const;

 private:
  Run run_at(size_t tensor, int64_t element) const;

  std::vector<Tensor> tensors_;
  int tp_size_;
  int layer_ = 0;
  int stage_ = 0;

  // Of a part.
  const ParameterLayout* whole_ = nullptr;
  std::vector<int> numbers_;
  int tp_rank_ = 0;
};

struct Gradient {
  float* data = nullptr;
  bool accumulate = false;  // add to what is there; otherwise overwrite it
};

// Layers keep no pointers to parameters: they borrow them from here for each use. These calls are
// also the moments at which communication makes progress.
class ParameterStore : public Interface {
 public:
  // Before a pass uses any tensor of this layer, whichever of them it will use.
  virtual void approach(int /*layer*/, Phase /*phase*/) {}

  // The weights that layers compute with, which under mixed precision are a copy in bf16. A store
  // of fp32 needs only the second.
  virtual View acquire_weights(int tensor) { return acquire(tensor); }
  virtual const float* acquire(int tensor) = 0;
  virtual void release(int tensor) = 0;

  virtual Gradient acquire_gradient(int tensor) = 0;

  // The gradient is complete. From here on the tensor itself may be updated at any moment.
  virtual void release_gradient(int tensor) = 0;

  // Runs a part of forward again, within backward.
  virtual void recompute(const std::function<void()>& work) { work(); }
};

}  // namespace synclab
