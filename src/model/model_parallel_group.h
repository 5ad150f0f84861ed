// What a model needs of the ranks that hold the rest of it.
#pragma once

#include <functional>

#include "model/parameters.h"

namespace synclab {

// A worker's place: which part of the batch, which layers, and which part of each matrix.
struct MeshCoordinate {
  int dp_rank = 0;
  int pp_rank = 0;
  int tp_rank = 0;
};

// The calls that communicate return once the compute stream may use the result.
class ModelParallelGroup : public Interface {
 public:
  // Room for a micro-batch's residual stream. all_reduce() adds part of it up over the
  // tensor-parallel ranks.
  virtual float* term() = 0;
  virtual void all_reduce(View part, int64_t count, int layer, Phase phase);

  // To the stage that comes next in this pass, and from the one before.
  virtual void send_values(Phase phase, View values, int64_t count);
  virtual void receive_values(Phase phase, View values, int64_t count);

  // The same for fp32 alone, and for the start of term(). By default the three above call these.
  virtual void sum(int64_t count, int layer, Phase phase) = 0;
  virtual void send(Phase phase, const float* values, int64_t count) = 0;
  virtual void receive(Phase phase, float* values, int64_t count) = 0;
};

// A simulation's short cut: blocks of one kind take the same time.
class Repeater : public Interface {
 public:
  // Calls `work`, or only takes as long as that did before and returns false. `is_at_turn` marks
  // the last kRuns blocks of a kind, whose backward passes come first and need their forward ones.
  static constexpr int kRuns = 2;
  virtual bool run(int kind, Phase phase, bool is_at_turn, const std::function<void()>& work) = 0;
};

struct ModelContext {
  MeshCoordinate coordinate;
  ModelParallelGroup* group =
      nullptr;  // needed by a model with several stages or tensor-parallel ranks
  Repeater* repeater = nullptr;
};

}  // namespace synclab
