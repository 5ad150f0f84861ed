// Which network port is closest to a GPU in the host's tree of PCI devices, as hwloc reads it.
#pragma once

#include <filesystem>
#include <string>

namespace synclab {

// An active RDMA port as UCX names it ("mlx5_0:1"), or "" where there is none. Among equally near
// ports, `place_on_host` picks, so that ranks spread over them. InfiniBand comes before Ethernet,
// which on such hosts is most often a management network.
std::string nearest_port(const std::string& pci_address, int place_on_host,
                         const std::filesystem::path& sysfs = "/sys");

// Whether the kernel lets a network card reach GPU memory: by nvidia-peermem, or by dma-buf, which
// NVIDIA's open kernel modules have. Without it, UCX stages behind our back.
bool has_gpu_direct_rdma(const std::filesystem::path& root = "/");

}  // namespace synclab
