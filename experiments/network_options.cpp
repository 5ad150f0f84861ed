#include "experiments/network_options.h"

#include <algorithm>
#include <bit>

#include "experiments/networks/presets.h"

namespace synclab {

std::optional<Topology> read_topology(Options& options, int ranks) {
  if (!options.given("network")) return std::nullopt;
  return Topology(options.once<Network>("network", find_network), ranks);
}

int read_ranks_per_node(Options& options, const std::optional<Topology>& topology) {
  const int described = topology ? topology->network().ranks_per_node : 0;
  if (topology) options.default_to("ranks-per-node", std::to_string(described));
  if (!topology && !options.given("ranks-per-node")) return 0;
  const auto size = static_cast<int>(options.integer("ranks-per-node", 1, 1 << 20));
  if (topology && size != described) {
    refuse("--ranks-per-node differs from the network's {}; set ranks-per-node in its file",
           described);
  }
  return size;
}

void set_default_chunk(Options& options, const std::optional<Topology>& topology, bool on_gpus) {
  uint64_t bytes = on_gpus ? 8 << 20 : 512 << 10;  // on a GPU, each costs a launch and an event
  if (topology && !on_gpus) {
    const auto in_a_millisecond =
        static_cast<uint64_t>(topology->network().port_bytes_per_s * 1e-3);
    bytes = std::clamp<uint64_t>(std::bit_floor(in_a_millisecond), 16 << 10, bytes);
  }
  if (options.takes("chunk")) options.default_to("chunk", std::to_string(bytes));
}

ModelledOptions modelled_speed(const std::optional<Topology>& topology, int rank) {
  if (!topology) return {};
  const DeviceSpeed& speed = topology->device(rank);
  const Network& network = topology->network();
  return {.speed = speed,
          .slowdown = network.device.flops_per_s / speed.flops_per_s,
          .memory_bytes = static_cast<int64_t>(network.device_memory_bytes)};
}

}  // namespace synclab
