#include "device/nearest_port.h"

#include <hwloc.h>

#include <map>
#include <memory>
#include <set>
#include <utility>

#include "core/host.h"

namespace synclab {
namespace {

namespace fs = std::filesystem;

using PciTree = std::unique_ptr<hwloc_topology, decltype(&hwloc_topology_destroy)>;

PciTree read_pci_tree() {
  hwloc_topology_t raw = nullptr;
  if (hwloc_topology_init(&raw) != 0) throw std::bad_alloc();
  PciTree tree(raw, &hwloc_topology_destroy);
  hwloc_topology_set_flags(raw, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED);
  hwloc_topology_set_io_types_filter(raw, HWLOC_TYPE_FILTER_KEEP_IMPORTANT);
  if (hwloc_topology_load(raw) != 0) tree.reset();
  return tree;
}

// The machine, socket, bridges and switches that both hang under.
int shared_ancestors(hwloc_obj_t a, hwloc_obj_t b) {
  std::set<hwloc_obj_t> above_a;
  for (; a != nullptr; a = a->parent) above_a.insert(a);
  int shared = 0;
  for (; b != nullptr; b = b->parent) shared += above_a.contains(b) ? 1 : 0;
  return shared;
}

}  // namespace

std::string nearest_port(const std::string& pci_address, int place_on_host, const fs::path& sysfs) {
  const PciTree tree = read_pci_tree();
  hwloc_obj_t gpu =
      tree ? hwloc_get_pcidev_by_busidstring(tree.get(), pci_address.c_str()) : nullptr;
  if (gpu == nullptr) return "";
  std::map<std::pair<bool, int>, std::set<std::string>> by_nearness;
  for (hwloc_obj_t card = nullptr; (card = hwloc_get_next_osdev(tree.get(), card)) != nullptr;) {
    // hwloc does not tell a port's link layer.
    std::error_code no_card;
    const fs::path ports = sysfs / "class/infiniband" / card->name / "ports";
    for (const auto& port : fs::directory_iterator(ports, no_card)) {
      if (!system_field(port.path() / "state").ends_with(": ACTIVE")) continue;
      const bool infiniband = system_field(port.path() / "link_layer") == "InfiniBand";
      by_nearness[{infiniband, shared_ancestors(gpu, card)}].insert(
          std::string(card->name) + ":" + port.path().filename().string());
    }
  }
  if (by_nearness.empty()) return "";
  const std::set<std::string>& nearest = by_nearness.rbegin()->second;
  return *std::next(nearest.begin(), place_on_host % std::ssize(nearest));
}

bool has_gpu_direct_rdma(const fs::path& root) {
  std::error_code missing;
  return fs::exists(root / "sys/module/nvidia_peermem", missing) ||
         fs::exists(root / "sys/kernel/mm/memory_peers/nv_mem", missing) ||
         system_field(root / "proc/driver/nvidia/version").find("Open Kernel Module") !=
             std::string::npos;
}

}  // namespace synclab
