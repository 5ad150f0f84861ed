// Descriptions, and the links and routes that come of them.
#include <gmock/gmock.h>

#include <cmath>

#include "network/rates.h"
#include "network/topology.h"
#include "tests/support/values.h"

namespace synclab::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::StartsWith;

constexpr const char* kRacks =
    "ranks-per-node = 2\nport-rate = 8gbit\npcie-rate = 3GB/s\nlatency = 5us\nmessage-cost = 1us\n"
    "nodes-per-rack = 2\noversubscription = 4:1\nuplink-latency = 2us\nuplink-background = 20%\n"
    "[node 1]\nport-rate = 800mbit\n[ranks 6-7]\ndevice-flops = 1tflops\n";

std::vector<std::string> way(const Topology& topology, int src, int dst) {
  std::vector<std::string> names;
  for (const int link : topology.route(src, dst)) names.push_back(topology.links()[link].name);
  return names;
}

std::string refusal(const char* text, int ranks = 2) {
  return error_of([&] { return Topology(parse_network(text, "n.ini"), ranks); });
}

TEST(Rates, BitsAndBytesAreToldApart) {
  for (const char* text : {"200mbit", "200 Mbit/s", "200Mb/s", "200Mbps", "25MB/s", "0.2gbit"}) {
    EXPECT_DOUBLE_EQ(parse_rate(text), 25e6) << text;
  }
  for (const char* text : {"200", "200M", "25GB", "25gb/s", "0gbit", "-1gbit", "nan gbit", ""}) {
    EXPECT_THAT(error_of([&] { parse_rate(text); }), StartsWith("2: ")) << text;
  }
}

TEST(Network, MistakesAreRefusedWithTheirLine) {
  for (const char* text :
       {"latency = 1us\nport-rat = 1gbit", "latency = 1us\nport-rate = 100",
        "latency = 1us\nport-rate = 0gbit", "port-rate = 1gbit\nnodes = 1",
        "port-rate = 1gbit\nport-rate = 2gbit", "port-rate = 1gbit\nuplink-rate = 1gbit",
        "[nod 1]\nport-rate = 1gbit", "[rack 1]\nuplink-rate = 1gbit"}) {
    EXPECT_THAT(refusal(text), StartsWith("2: 'n.ini' line 2: ")) << text;
  }
  EXPECT_THAT(refusal("port-rat = 1gbit"), HasSubstr("did you mean port-rate?"));
  EXPECT_THAT(refusal("port-rate = 1gbit", 1'000'000'000), HasSubstr("4,096 ranks"));
}

TEST(Network, WhatIsWrittenReadsBack) {
  const Network network = parse_network(kRacks, "n.ini");
  const Network again = parse_network(to_ini(network), "again.ini");
  EXPECT_EQ(again.overrides, network.overrides);
  EXPECT_TRUE(all_near(Topology(again, 8).rates(), Topology(network, 8).rates(), 1e-11));
  EXPECT_EQ(to_ini(again), to_ini(network));
}

TEST(Topology, RoutesCrossBothSidesOfEveryLink) {
  EXPECT_THAT(way(Topology(network_of_rate(1e9), 5), 0, 4),
              ElementsAre("rank 0's port, outbound", "rank 4's port, inbound"));
  const Topology racks(parse_network(kRacks, "n.ini"), 8);
  EXPECT_THAT(way(racks, 0, 1),
              ElementsAre("node 0's PCIe link, outbound", "node 0's PCIe link, inbound"));
  EXPECT_THAT(way(racks, 0, 7),
              ElementsAre("node 0's PCIe link, outbound", "node 0's port, outbound",
                          "rack 0's uplink, outbound", "rack 1's uplink, inbound",
                          "node 3's port, inbound", "node 3's PCIe link, inbound"));
  EXPECT_NEAR(racks.alone_s(0, 7, 400'000), 8e-6 + 1e-3, 1e-15);  // 2 ports / 4, less 20%
  EXPECT_NEAR(racks.alone_s(0, 2, 400'000), 6e-6 + 4e-3, 1e-15);  // the slow port
  EXPECT_EQ(racks.device(5), DeviceSpeed());
  EXPECT_EQ(racks.device(6).flops_per_s, 1e12);
}

TEST(Topology, OnlyAStripedFlowUsesAllPorts) {
  Network network{.ranks_per_node = 4, .ports_per_node = 2, .port_bytes_per_s = 1e9};
  const Topology apart(network, 7);
  EXPECT_THAT(way(apart, 1, 6),
              ElementsAre("node 0's port 0, outbound", "node 1's port 1, inbound"));
  EXPECT_EQ(apart.bytes_per_s(apart.route(1, 6)), 1e9);
  network.stripe = true;
  const Topology striped(network, 5);
  EXPECT_EQ(striped.bytes_per_s(striped.route(1, 4)), 2e9);
}

constexpr const char* kSites =
    "port-rate = 8gbit\nlatency = 5us\nnodes-per-rack = 2\nspines = 4\nrouting = spray\n"
    "sites = 2\nsite-rate = 800mbit\nsite-latency = 10ms\nsite-window = 1M\nswitch-sums = on\n"
    "[site 1]\nsite-rate = 400mbit\n";

TEST(Network, SpinesAndSitesReadBack) {
  const Network network = parse_network(kSites, "n.ini");
  const Network again = parse_network(to_ini(network), "again.ini");
  EXPECT_EQ(Topology(again, 6).rates(), Topology(network, 6).rates());
  EXPECT_EQ(again.routing, SpineRouting::spray);
  EXPECT_EQ(again.site_window_bytes, 1 << 20);
  EXPECT_EQ(again.switch_sums_bytes, 4 << 20);
}

TEST(Network, MistakesInTheTiersAreRefusedWithTheirLine) {
  for (const char* line : {"spines = 4", "routing = spray", "rail-optimised = on", "sites = 2",
                           "sites = 0", "site-rate = 1gbit", "site-latency = 1ms",
                           "site-window = 1M", "switch-sums = 3", "routing = adaptive"}) {
    EXPECT_THAT(refusal((std::string("port-rate = 1gbit\n") + line).c_str()),
                StartsWith("2: 'n.ini' line 2: "))
        << line;
  }
  EXPECT_THAT(refusal("port-rate = 1gbit\nnodes = 2\nsites = 3\nsite-rate = 1gbit"),
              HasSubstr("3 sites need a node each"));
}

TEST(Topology, SitesDivideTheNodesInOrderAndEachBeginsARack) {
  const Topology topology(parse_network(kSites, "n.ini"), 6);
  std::vector<std::pair<int, int>> places(6);
  for (int rank = 0; rank < 6; ++rank)
    places[rank] = {topology.site_of(rank), topology.rack_of(rank)};
  EXPECT_EQ(places, (decltype(places){{0, 0}, {0, 0}, {0, 1}, {1, 2}, {1, 2}, {1, 3}}));
  EXPECT_THAT(
      way(topology, 0, 5),
      ElementsAre("rank 0's port, outbound", "rack 0's uplink, outbound", "site 0's link, outbound",
                  "site 1's link, inbound", "rack 3's uplink, inbound", "rank 5's port, inbound"));
  EXPECT_NEAR(topology.alone_s(0, 2, 1'000'000), 5e-6 + 1e-3, 1e-15);
  EXPECT_NEAR(topology.alone_s(0, 5, 1'000'000), 5e-6 + 10e-3 + 20e-3, 1e-15);  // the slower site
}

TEST(Topology, OnRailOptimisedLeavesOnlyOneRailOfOneRackAvoidsTheSpines) {
  const Topology topology({.ranks_per_node = 2,
                           .ports_per_node = 2,
                           .port_bytes_per_s = 1e9,
                           .nodes_per_rack = 2,
                           .rail_optimised = true},
                          8);
  EXPECT_THAT(way(topology, 1, 3),
              ElementsAre("rank 1's port, outbound", "rank 3's port, inbound"));
  EXPECT_THAT(way(topology, 1, 2),
              ElementsAre("rank 1's port, outbound", "rack 0's rail 1 uplink, outbound",
                          "rack 0's rail 0 uplink, inbound", "rank 2's port, inbound"));
  EXPECT_EQ(topology.rates()[topology.route(1, 5).begin()[1]], 2e9);
}

// P(no bin has more than `most`) is balls! / bins^balls times the coefficient of x^balls in
// (1 + x + ... + x^most / most!)^bins.
double chance_of_at_most(int most, int balls, int bins) {
  Doubles power(balls + 1);
  power[0] = 1;
  for (int bin = 0; bin < bins; ++bin) {
    for (int n = balls; n > 0; --n) {
      for (int k = 1; k <= std::min(most, n); ++k) power[n] += power[n - k] / std::tgamma(k + 1);
    }
  }
  return power[balls] * std::tgamma(balls + 1) / std::pow(bins, balls);
}

// Each rank of one rack sends to its like in the next. By the inequality of Dvoretzky, Kiefer and
// Wolfowitz, a true hash strays by 0.045 in under one of 1,000 sets of 2,000 seeds.
TEST(Ecmp, TheBusiestSpineIsTheFullestBinOfBallsThrownAtRandom) {
  constexpr int kHashSeeds = 2000;
  for (const auto& [flows, spines] : {std::pair(8, 8), {16, 4}, {6, 16}, {12, 3}}) {
    std::vector<int> seeds_with(flows + 1);
    for (uint64_t seed = 1; seed <= kHashSeeds; ++seed) {
      const Topology topology({.port_bytes_per_s = 1e9, .nodes_per_rack = flows, .spines = spines},
                              2 * flows, seed);
      std::vector<int> loads(spines);
      for (int rank = 0; rank < flows; ++rank) {
        const Path route = topology.route(rank, flows + rank);
        const int spine = topology.links()[route.begin()[1]].spine;
        ASSERT_EQ(topology.links()[route.begin()[2]].spine, spine);
        ++loads[spine];
      }
      ++seeds_with[std::ranges::max(loads)];
    }
    double share = 0;
    for (int most = 1; most <= flows; ++most) {
      share += static_cast<double>(seeds_with[most]) / kHashSeeds;
      EXPECT_NEAR(share, chance_of_at_most(most, flows, spines), 0.045) << flows << " " << spines;
    }
  }
}

}  // namespace
}  // namespace synclab::testing
