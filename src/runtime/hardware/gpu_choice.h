// Which rank uses which GPU.
#pragma once

#include <string>
#include <vector>

#include "comm/context.h"
#include "comm/group.h"
#include "device/gpu.h"

namespace synclab {

struct GpuWishes {
  std::string device;  // auto, cpu, cuda or modelled
  bool servers_on_cpu = false;
  bool one_rank_a_gpu = false;
  Precision precision = Precision::fp32;
  int index = -1;  // of the GPU that this rank must take; negative to take them in turn

  bool wants_gpus() const { return device == "auto" || device == "cuda"; }
};

struct GpuChoice {
  bool job_uses_gpus = false;
  std::string why_not;  // where `auto` fell back to the CPU

  int index = -1;  // of this rank's GPU; negative for none
  int place_on_host = 0;
  std::vector<std::string> uuids;  // by rank; empty for a rank on the CPU
};

// Collective. All workers get the same kind of device, so their arithmetic agrees bit for bit. On
// each host the workers take the GPUs in turn, then the dedicated servers, and share if need be.
GpuChoice choose_gpu(Context& context, const GpuSurvey& survey, const Group& workers,
                     const GpuWishes& wishes);

}  // namespace synclab
