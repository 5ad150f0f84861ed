// What the trainer needs of a model whose layers talk to other ranks.
#pragma once

#include <cstdint>

#include "core/interface.h"

namespace synclab {

class ModelParallelism : public Interface {
 public:
  // Each so many consecutive workers have one copy of the model between them. A tensor's `holder`
  // counts among those.
  virtual int members() const = 0;

  // All workers call this once a step, after the last micro-batch.
  virtual void end_backward() = 0;

  // How long the layers' communication held up the compute stream since the last call.
  virtual double take_exposed_s() = 0;

  // Between steps.
  virtual void record(int64_t step) = 0;
};

}  // namespace synclab
