// The real backends on a simulated network, against the closed formulas.
#include "runtime/hardware/pair_times.h"
#include "sim/modelled_on.h"
#include "sim/simulation.h"
#include "tests/support/syncs.h"
#include "tests/support/values.h"

namespace synclab::testing {
namespace {

using enum ps::PlacementKind;

constexpr double kRate = 1e9;
constexpr int64_t kBytes = 96 << 20;
constexpr double kBufferS = kBytes / kRate;  // M times beta
const Network kSwitch{.port_bytes_per_s = kRate, .latency_s = 1e-6};

// The longest time that `body` returns on any rank.
double slowest_s(const Topology& topology, uint64_t seed,
                 const std::function<double(Transport&)>& body) {
  double time_s = 0;
  simulate({.ranks = topology.ranks(), .order_seed = seed, .topology = &topology, .payload = false},
           [&](Context& context, std::unique_ptr<Fabric> fabric) {
             const auto device = make_modelled_on(context, {.speed = kInstant});
             Transport transport(context, *device, std::move(fabric), {});
             const double own_s = body(transport);
             time_s = std::max(time_s, own_s);
           });
  return time_s;
}

double sync_s(const SyncCase& kind, const Network& network, int workers, int64_t chunk_bytes,
              uint64_t seed = 0) {
  const Topology topology(network, workers + kind.extra_ranks());
  return slowest_s(topology, seed, [&](Transport& t) {
    const SyncChoice choice = kind.bind(t, chunk_bytes, &topology);
    const bool works = choice.workers.contains(t.rank());
    const Range all{0, kBytes / kFloatBytes};
    const auto sync = choice.make({.workers = choice.workers,
                                   .buckets = {all},
                                   .gradients = t.allocate(works ? all.count : 0)});
    sync->begin_step(0);
    const double start_s = t.context().now_s();
    if (works) sync->release_gradients(0, true);
    sync->finish_step();
    return t.context().now_s() - start_s;
  });
}

TEST(SimulatedTimes, ALoneMessageTakesItsTimeAlone) {
  const Topology topology({.ranks_per_node = 2,
                           .port_bytes_per_s = kRate,
                           .message_cost_s = 3e-6,
                           .nodes_per_rack = 2,
                           .oversubscription = 5,
                           .uplink_latency_s = 2e-6},
                          6);
  for (const int dst : {1, 2, 5}) {
    const double time_s = slowest_s(topology, 0, [&](Transport& t) {
      const Buffer data = t.allocate(1000);
      Request request;
      if (t.rank() == 0) t.send(request, dst, {Channel::gradients, 0}, data);
      if (t.rank() == dst) t.receive(request, 0, {Channel::gradients, 0}, data);
      t.wait(request, "a message");
      return t.context().now_s();
    });
    EXPECT_NEAR(time_s, topology.alone_s(0, dst, 4000), 1e-18);
  }
}

TEST(SimulatedTimes, HybridIsNearItsFormula) {
  const Network network{.port_bytes_per_s = kRate};
  const double ring_s = sync_s({"ring"}, network, 8, kBytes / 256);
  for (const int k : {1, 4, 8}) {
    const double hybrid_s = sync_s({"ps", ps::PlacementKind::hybrid, k}, network, 8, kBytes / 256);
    EXPECT_NEAR(ring_s / hybrid_s / ((64.0 + 6 * k) / 64), 1, 0.05) << k;
  }
}

// More workers than a server hears at once, so it matters with which it begins.
TEST(SimulatedTimes, HybridOfManyWorkersIsNearItsFormula) {
  constexpr int kWorkers = 32;
  constexpr int kSpares = 8;
  const double formula_s = 2.0 * kWorkers * (kWorkers - 1) * kBufferS /
                           (kWorkers * kWorkers + kSpares * kWorkers - 2 * kSpares);
  const double time_s =
      sync_s({"ps", hybrid, kSpares}, {.port_bytes_per_s = kRate}, kWorkers, 32 << 10);
  EXPECT_NEAR(time_s / formula_s, 1, 0.05);
}

TEST(SimulatedTimes, DedicatedServersOfManyWorkersReceiveAndSendAtOnce) {
  const double time_s = sync_s({"ps", ps::PlacementKind::dedicated, 4}, {.port_bytes_per_s = kRate},
                               24, kBytes / 512);
  EXPECT_NEAR(time_s / (6 * kBufferS), 1, 0.03);
}

TEST(SimulatedTimes, RingsAndTwoLevelsUseEveryPort) {
  const Network network{.ranks_per_node = 4,
                        .ports_per_node = 2,
                        .port_bytes_per_s = kRate,
                        .inside_bytes_per_s = 1000 * kRate};
  const auto buffers = [&](const char* name) {
    return sync_s({name}, network, 12, kBytes / 256) / kBufferS;
  };
  EXPECT_NEAR(buffers("ring"), 2.0 * 11 / 12, 0.02);
  EXPECT_NEAR(buffers("rings"), 2.0 * 11 / 12 / 2, 0.02);
  EXPECT_NEAR(buffers("hierarchical"), 2.0 * 2 / 3 / 2, 0.02);
}

TEST(SimulatedTimes, TheRingTakesItsStepsOfLatencyAndBytes) {
  const Network far{.port_bytes_per_s = kRate, .latency_s = 5e-3};
  for (const int n : {2, 3, 8}) {
    EXPECT_NEAR(sync_s({"ring"}, far, n, kBytes) / (2 * (n - 1) * (5e-3 + kBufferS / n)), 1, 0.01)
        << n;
  }
}

TEST(SimulatedTimes, ServersTakeWhatTheBusiestPortCarries) {
  for (const int shards : {1, 2, 4, 8}) {
    EXPECT_NEAR(sync_s({"ps", dedicated, shards}, kSwitch, 4, 32 << 10) / kBufferS /
                    std::max(1.0, 4.0 / shards),
                1, 0.01)
        << shards;
  }
  EXPECT_NEAR(sync_s({"ps"}, kSwitch, 4, 64 << 10) / (1.5 * kBufferS), 1, 0.01);
}

// A rank sends the buffer once among 2, one and a half times among 3, and twice among more.
TEST(SimulatedTimes, TheTreeTakesWhatTheBusiestPortCarries) {
  for (const int n : {2, 3, 4, 7, 8})
    EXPECT_NEAR(sync_s({"tree"}, kSwitch, n, 64 << 10) / kBufferS / std::min(2.0, n / 2.0), 1, 0.01)
        << n;
}

TEST(SimulatedTimes, TheProbeAtTheStartFindsANodesPortsAndTheirRate) {
  for (const int ports : {1, 2, 4}) {
    const Topology topology({.ranks_per_node = 4,
                             .ports_per_node = ports,
                             .port_bytes_per_s = 50e9,
                             .latency_s = 4e-6,
                             .inside_bytes_per_s = 450e9},
                            9);
    slowest_s(topology, 0, [&](Transport& t) {
      const Network found = measure_paths(t)->network();
      EXPECT_EQ(found.ports_per_node, ports);
      EXPECT_NEAR(found.port_bytes_per_s / 50e9, 1, 0.02);
      return 0.0;
    });
  }
}

TEST(SimulatedTimes, TheSameSeedGivesTheSameBits) {
  const auto time_s = [](uint64_t seed) { return sync_s({"ps"}, kSwitch, 6, 1 << 20, seed); };
  EXPECT_EQ(time_s(1), time_s(1));
  EXPECT_NE(time_s(1), time_s(2));
}

}  // namespace
}  // namespace synclab::testing
