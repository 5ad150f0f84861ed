// Bytes to text to INI to a network, and back.
#include "network/topology.h"
#include "tests/fuzz/fuzz.h"

namespace synclab::testing {

void fuzz(const std::filesystem::path& file) {
  read_or_refuse([&] {
    const Network network = read_network(file);
    const Network again = parse_network(to_ini(network), "written");
    require(again.nodes == network.nodes && again.ranks_per_node == network.ranks_per_node &&
                again.port_bytes_per_s < network.port_bytes_per_s * (1 + 1e-9) &&
                again.port_bytes_per_s > network.port_bytes_per_s * (1 - 1e-9),
            "a network reads back as it was written");
    const double time_s = Topology(network, 5).alone_s(0, 4, 1000);
    require(time_s > 0 && time_s < 1e300, "a message takes a finite time");
  });
}

}  // namespace synclab::testing
