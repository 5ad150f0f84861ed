// NVIDIA GPUs as Devices. A build without CUDA has the same functions, and finds no GPU.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "device/device.h"

namespace synclab {

// As --precision names it. A device itself needs only tf32, in which it multiplies floats.
enum class Precision { fp32, tf32, bf16 };

struct Gpu {
  std::string name;
  std::string pci_address;  // as sysfs writes it
  std::string uuid;         // also tells apart the instances of one card
  int capability = 0;       // 90 for sm_90
  int64_t memory_bytes = 0;
};

struct GpuSurvey {
  std::vector<Gpu> gpus;
  std::string why_none;  // with the way out
  std::string versions;  // of the runtime and the driver
};

GpuSurvey find_gpus();

// Of dense matrix products; 0 for a GPU that is not in the table.
double peak_flops_of(const Gpu& gpu, Precision precision);

struct GpuOptions {
  int index = 0;
  Precision precision = Precision::fp32;
  double timeout_s = 60;
  std::function<double()> now_s;  // the rank's clock

  // If given, it runs each call that may block, and ends the job should that outlast the timeout.
  using Guard = std::function<void(const std::function<void()>&)>;
  Guard guard{};
};

std::unique_ptr<Device> make_cuda_device(const GpuOptions& options);

}  // namespace synclab
