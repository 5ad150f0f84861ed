// What a collective's plans cost, and the least that any could.
#pragma once

#include <span>

#include "collectives/plan.h"

namespace synclab {

struct Counts {
  int64_t steps = 0;     // rounds, if a rank sends one message and receives one in each
  int64_t messages = 0;  // sent by all ranks together
  double bytes = 0;      // sent by the rank that sends most, in buffers
};

// Plan r is that of rank r.
Counts count(std::span<const Plan> plans);

// From Chan, Heimlich, Purkayastha and van de Geijn (2007), and Patarasuk and Yuan (2009).
Counts lower_bounds(Collective collective, int ranks);

}  // namespace synclab
