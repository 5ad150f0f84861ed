// Deprecated; see comm/request.h.
#pragma once

#include "comm/request.h"
#include "device/device.h"
#include "transport/fabric.h"

namespace synclab {

using Leg = Transfer;

// As ReduceSpec, but with an optimiser's update in place of `last_pass`.
struct Reduction {
  std::span<const int> peers;
  Buffer sum;
  bool include_own = true;
  const kernels::UpdateRule* update = nullptr;
  Buffer parameters;
  bool reply = false;
  bool one_by_one = false;
};

}  // namespace synclab
