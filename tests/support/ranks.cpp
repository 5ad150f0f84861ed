#include "tests/support/ranks.h"

#include <fmt/core.h>

#include "device/cpu/cpu_device.h"
#include "tests/support/clusters.h"

namespace synclab::testing {

std::vector<Cluster>& real_clusters() {
  static std::vector<Cluster> real;
  return real;
}

void run_rank(Context& context, std::unique_ptr<Fabric> fabric, const TransportOptions& options,
              const RankBody& body) {
  const auto device = make_cpu_device(1);
  Transport transport(context, *device, std::move(fabric), options);
  body(transport);
  transport.close();
}

void on_simulated_ranks(const SimulationOptions& options, const RankBody& body) {
  simulate(options, [&](Context& context, std::unique_ptr<Fabric> fabric) {
    run_rank(context, std::move(fabric), {}, body);
  });
}

std::vector<Cluster> clusters() {
  if (!real_clusters().empty()) return real_clusters();
  std::vector<Cluster> simulated;
  for (const auto& [ranks, per_host] :
       {std::pair{2, 1}, {2, 2}, {3, 2}, {19, 1}, {19, 4}, {19, 19}}) {
    simulated.push_back({fmt::format("sim_{}_ranks_{}_a_host", ranks, per_host),
                         [ranks = ranks, per_host = per_host](const RankBody& body) {
                           for (const uint64_t seed : {0, 1, 2}) {
                             on_simulated_ranks({ranks, per_host, seed}, body);
                           }
                         }});
  }
  simulated.push_back({"sim_19_ranks_in_racks", [](const RankBody& body) {
                         const Topology topology({.ranks_per_node = 2,
                                                  .port_bytes_per_s = 1e9,
                                                  .nodes_per_rack = 3,
                                                  .oversubscription = 2},
                                                 19);
                         for (const uint64_t seed : {0, 1, 2}) {
                           on_simulated_ranks(
                               {.ranks = 19, .order_seed = seed, .topology = &topology}, body);
                         }
                       }});
  return simulated;
}

}  // namespace synclab::testing
