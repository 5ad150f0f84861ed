#include <gmock/gmock.h>

#include <numeric>
#include <random>

#include "ps/placement.h"
#include "ps/sharding.h"
#include "tests/support/ranks.h"
#include "tests/support/syncs.h"
#include "tests/support/values.h"

namespace synclab::testing {
namespace {

using enum ps::PlacementKind;
using ::testing::HasSubstr;

TEST(Sharding, ShardsCoverEachElementOnceAndDifferByAtMostOne) {
  std::mt19937 engine(1);
  for (int trial = 0; trial < 200; ++trial) {
    std::vector<Range> buckets{{0, int64_t(engine() % 300)}};
    while (engine() % 5 != 0) buckets.push_back({buckets.back().end(), int64_t(engine() % 40)});
    const auto shards = static_cast<int>(1 + engine() % 9);
    const auto chunk_count = static_cast<int64_t>(1 + engine() % 50);
    std::vector<int> owners(buckets.back().end());
    std::vector<int64_t> sizes(shards);
    const std::vector<int64_t> shares(shards, 1);
    const std::vector<ps::Shard> made = ps::Sharding{buckets, shares, chunk_count}.by_bytes();
    for (int index = 0; index < shards; ++index) {
      for (const Range& chunk : made[index].chunks) {
        ASSERT_TRUE(chunk.count > 0 && chunk.count <= chunk_count);
        sizes[index] += chunk.count;
        for (int64_t i = chunk.begin; i < chunk.end(); ++i) ++owners[i];
      }
    }
    ASSERT_EQ(owners, std::vector(owners.size(), 1));
    ASSERT_LE(std::ranges::max(sizes) - std::ranges::min(sizes), 1);
  }
}

TEST(Sharding, WholeTensorsAreBalancedAsFarAsTheLargestAllows) {
  const std::vector<Range> tensors{{0, 30}, {30, 100}, {130, 20}, {150, 25}, {175, 25}};
  const std::vector<Range> buckets{{130, 70}, {0, 130}};
  const std::vector<int64_t> shares{1, 1, 1};
  const std::vector<ps::Shard> shards = ps::Sharding{buckets, shares, 64}.by_tensor(tensors);
  EXPECT_EQ(shards[0].chunks, (std::vector<Range>{{30, 64}, {94, 36}}));
  EXPECT_EQ(shards[1].chunks, (std::vector<Range>{{130, 20}, {0, 30}}));
  EXPECT_EQ(shards[2].chunks, (std::vector<Range>{{150, 25}, {175, 25}}));
}

TEST(Placement, HybridSharesLoadEveryPortAlike) {
  for (int n = 2; n <= 9; ++n) {
    for (int k = 1; k <= n; ++k) {
      const std::vector<int64_t> shares =
          ps::shares(ps::place(hybrid, n + k, k, {}), Group::of_first(n + k).ranks());
      const int64_t all = std::reduce(shares.begin(), shares.end());
      EXPECT_EQ(all - shares[0] + (n - 1) * shares[0], n * shares.back()) << n << " and " << k;
      EXPECT_EQ(shares.back() * (n * n + k * n - 2 * k), 2 * (n - 1) * all);
    }
  }
}

TEST(Placement, SpreadServersTakeTheNodesInTurn) {
  const std::vector<int> nodes{0, 0, 0, 1, 1, 1, 2, 2, 2, 3, 3, 3};
  EXPECT_EQ(ps::spread_over_nodes(nodes, 2), (std::vector{2, 8}));
  EXPECT_EQ(ps::spread_over_nodes(nodes, 5), (std::vector{1, 2, 5, 8, 11}));
}

TEST(Placement, DedicatedServersAreTheLastRanksUnlessListed) {
  EXPECT_EQ(ps::place(dedicated, 5, 2, {}).servers.ranks(), (std::vector{3, 4}));
  EXPECT_EQ(ps::place(dedicated, 5, 2, {}).workers.ranks(), (std::vector{0, 1, 2}));
  EXPECT_EQ(ps::place(dedicated, 4, {}, {2, 0}).workers.ranks(), (std::vector{1, 3}));
}

TEST(Placement, ColocatedServersAreSpreadOverTheWorkers) {
  EXPECT_EQ(ps::place(colocated, 3, {}, {}).servers.ranks(), (std::vector{0, 1, 2}));
  EXPECT_EQ(ps::place(colocated, 8, 2, {}).servers.ranks(), (std::vector{0, 4}));
  EXPECT_EQ(ps::place(colocated, 8, 2, {}).workers.size(), 8);
}

TEST(Placement, WhatCannotWorkIsRefused) {
  EXPECT_THAT(error_of([] { ps::place(colocated, 2, 3, {}); }),
              HasSubstr("more shards than the 2 ranks"));
  EXPECT_THAT(error_of([] { ps::place(dedicated, 2, 2, {}); }),
              HasSubstr("no rank to be a worker"));
  EXPECT_THAT(error_of([] { ps::place(dedicated, 4, {}, {1, 1}); }), HasSubstr("twice"));
  EXPECT_THAT(error_of([] { ps::place(dedicated, 4, 2, {1}); }), HasSubstr("drop --shards"));
}

// The worker's first answer must come while its last chunk has not even been offered.
TEST(ParameterServer, PullsOverlapPushes) {
  on_simulated_ranks({.ranks = 2}, [](Transport& t) {
    constexpr int64_t kValues = 64 * 256;
    const SyncChoice choice = SyncCase{"ps", dedicated, 1}.bind(t, 1024);
    const auto sync = choice.make(
        {.workers = choice.workers, .buckets = {{0, kValues}}, .gradients = t.allocate(kValues)});
    sync->begin_step(0);
    if (sync->is_worker()) {
      sync->release_gradients(0, true);
    } else {
      const TrafficTotals& totals = t.traffic().totals();
      const auto has_answered = [&] {
        sync->progress();
        return totals.bytes_sent > 0;
      };
      t.wait_until(has_answered, [] { return "a test"; });
      EXPECT_LT(totals.bytes_received, kValues * kFloatBytes / 4);
    }
    sync->finish_step();
  });
}

}  // namespace
}  // namespace synclab::testing
