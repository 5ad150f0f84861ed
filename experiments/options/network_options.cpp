#include "experiments/options/network_options.h"

#include <algorithm>
#include <bit>

#include "experiments/networks/presets.h"
#include "runtime/backends.h"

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
  uint64_t bytes = default_chunk_bytes(on_gpus);
  if (topology && !on_gpus) {
    const auto in_a_millisecond =
        static_cast<uint64_t>(topology->network().port_bytes_per_s * 1e-3);
    bytes = std::clamp<uint64_t>(std::bit_floor(in_a_millisecond), 16 << 10, bytes);
  }
  if (options.takes("chunk")) options.default_to("chunk", std::to_string(bytes));
}

}  // namespace synclab
