// Deprecated; see model/model_parallel_group.h.
#pragma once

#include "model/model_parallel_group.h"
#include "model/parameters.h"

namespace synclab {

using Partners = ModelParallelGroup;

// As MeshCoordinate.
struct Position {
  int replica = 0;
  int stage = 0;
  int slice = 0;
};

// As ModelContext.
struct Surroundings {
  Position position;
  Partners* partners = nullptr;
  Repeater* repeater = nullptr;
};

}  // namespace synclab
