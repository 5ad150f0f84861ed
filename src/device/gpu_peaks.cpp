// The peak rates of NVIDIA's GPUs, for the model FLOPs utilisation. They are the data sheets'
// figures without sparsity.
#include <array>
#include <cctype>
#include <cstring>

#include "device/gpu.h"

namespace synclab {

double peak_flops_of(const Gpu& gpu, Precision precision) {
  struct Peak {
    const char* name;
    std::array<double, 3> teraflops;  // by Precision
  };
  // The first whose name is part of the GPU's.
  static constexpr std::array<Peak, 9> kPeaks{{{"MIG", {}},  // a part of a GPU
                                               {"GB200", {}},
                                               {"H100 PCIe", {51, 378, 756}},
                                               {"H100 NVL", {60, 417, 835}},
                                               {"H200 NVL", {60, 417, 835}},
                                               {"H100", {67, 495, 989}},
                                               {"H200", {67, 495, 989}},
                                               {"B200", {75, 1125, 2250}},
                                               {"A100", {19.5, 156, 312}}}};
  for (const auto& [name, teraflops] : kPeaks) {
    const size_t at = gpu.name.find(name);
    if (at == std::string::npos) continue;
    const bool is_longer = std::isdigit(gpu.name[at + std::strlen(name)]) != 0;  // an A1000
    return is_longer ? 0 : teraflops[static_cast<int>(precision)] * 1e12;
  }
  return 0;
}

}  // namespace synclab
