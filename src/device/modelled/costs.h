// What each operation of a Device must compute, and move to and from memory.
#pragma once

#include "device/device.h"

namespace synclab {

struct Cost {
  double flops = 0;
  int64_t bytes = 0;
  ElementType precision = ElementType::f32;  // of the FLOPs
};

// No kernel has enough arithmetic to be bound by it.
Cost cost_of(const Kernel& kernel);
Cost cost_of(const Product& product);

// As a fused kernel has it, whose scores never reach memory.
Cost cost_of(const AttentionCall& call);

}  // namespace synclab
