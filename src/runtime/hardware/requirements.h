// Stops a run that would quietly take a slower path than the one it is meant to measure.
#pragma once

#include <string>
#include <string_view>

#include "comm/transport.h"

namespace synclab {

struct Requirements {
  bool rdma = false;        // between hosts
  bool gpu_direct = false;  // device memory never passes through the host
  std::string gpu_path = "auto";
  bool kernel_has_gpu_direct = false;  // counts only where UCX cannot be asked
};

// "rdma", "gpu-direct", both with a comma, or nothing.
Requirements parse_requirements(std::string_view list);

// Refuses, naming the first peer that this rank would reach in another way.
void check_requirements(Transport& transport, const Requirements& required);

}  // namespace synclab
