// Simulated ranks whose devices are the product's CUDA code over the stand-in.
#pragma once

#include <optional>

#include "device/gpu.h"
#include "tests/support/ranks.h"

namespace synclab::testing {

struct GpuRanks {
  MemoryPath path = MemoryPath::ipc;  // or direct, or staged
  int cpu_ranks = 0;                  // the last ones have no GPU
  Precision precision = Precision::fp32;

  // Takes out every wait for this stream's events.
  std::optional<Stream> unawaited;
  bool host_still_waits = false;  // so that only other streams do not

  // Gets the names of rank 0's profiler ranges as they end.
  std::vector<std::string>* ranges = nullptr;

  // Gets, for each step, how often rank 0's host went from launching work to waiting.
  std::vector<int>* waits = nullptr;

  int nccl_version = 22809;

  // On the direct path: the one lane to every peer, and the devices that register GPU memory.
  std::string lane = "tcp/eth0";
  std::optional<std::vector<std::string>> registering;

  // The options' seed also orders the stand-in's work.
  void operator()(const SimulationOptions& options, const RankBody& body) const;
};

}  // namespace synclab::testing
