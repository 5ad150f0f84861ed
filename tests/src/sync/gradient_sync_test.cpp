// What every backend must do with bare buffers, on simulated ranks.
#include <gmock/gmock.h>

#include "tests/support/ranks.h"
#include "tests/support/syncs.h"
#include "tests/support/values.h"

namespace synclab::testing {
namespace {

struct Trial {
  int workers = 1;
  int ranks_per_host = 1;
  uint64_t seed = 1;
  int64_t chunk_bytes = 512 << 10;
  std::vector<Range> buckets;  // by default, one
  int steps = 1;
  ElementType wire = ElementType::f32;
};

struct Outcome {
  std::vector<Floats> sums;            // by worker
  std::vector<TrafficTotals> traffic;  // by rank
};

class SyncSuite : public ::testing::TestWithParam<SyncCase> {
 protected:
  static Outcome sum(const Trial& trial, const std::function<Floats(int)>& input_of) {
    const int ranks = trial.workers + GetParam().extra_ranks();
    Outcome outcome{std::vector<Floats>(trial.workers), std::vector<TrafficTotals>(ranks)};
    on_simulated_ranks({ranks, trial.ranks_per_host, trial.seed}, [&](Transport& t) {
      const SyncChoice choice = GetParam().bind(t, trial.chunk_bytes);
      const bool works = choice.workers.contains(t.rank());
      const Floats input = input_of(t.rank());
      const Buffer values = t.allocate(works ? std::ssize(input) : 0);
      const auto buckets =
          trial.buckets.empty() ? std::vector{Range{0, std::ssize(input)}} : trial.buckets;
      const auto sync = choice.make({.workers = choice.workers,
                                     .buckets = buckets,
                                     .gradients = values,
                                     .wire = allocate_wire(t, values.count, trial.wire)});
      for (int step = 0; step < trial.steps; ++step) {
        sync->begin_step(step);
        if (works) write(t.device(), values, input);
        for (int b = 0; works && b < std::ssize(buckets); ++b) sync->release_gradients(b, true);
        sync->finish_step();
      }
      if (works) outcome.sums[t.rank()] = read(t.device(), values);
      outcome.traffic[t.rank()] = t.traffic().totals();
    });
    return outcome;
  }

  static std::function<Floats(int)> rank_plus_one(int64_t count) {
    return [count](int rank) { return Floats(count, static_cast<float>(rank + 1)); };
  }
};

TEST_P(SyncSuite, FewerElementsThanRanksAreSummed) {
  for (const int64_t count : {1, 3, 5}) {
    EXPECT_EQ(sum({.workers = 4}, rank_plus_one(count)).sums, std::vector(4, Floats(count, 10)));
  }
}

TEST_P(SyncSuite, SixRanksAreSummed) {
  EXPECT_EQ(sum({.workers = 6}, rank_plus_one(100)).sums, std::vector(6, Floats(100, 21)));
}

TEST_P(SyncSuite, NoElementsOrOneWorkerLeaveTheDataAsItIs) {
  EXPECT_EQ(sum({.workers = 3}, rank_plus_one(0)).sums, std::vector(3, Floats()));
  EXPECT_EQ(sum({.workers = 1}, rank_plus_one(9)).sums, std::vector(1, Floats(9, 1)));
}

TEST_P(SyncSuite, RandomShapesGiveTheFloat64SumWithTheSameBitsEverywhere) {
  std::mt19937 engine(7);
  const auto draw = [&](int least, int most) {
    return std::uniform_int_distribution(least, most)(engine);
  };
  for (int trial = 1; trial <= 30; ++trial) {
    Trial shape{
        draw(1, trial % 6 == 0 ? 70 : 12), draw(1, 12), uint64_t(trial), 4 * draw(1, 200), {}, 2};
    int64_t count = 0;
    for (int b = draw(1, 4); b > 0; --b) {
      shape.buckets.insert(shape.buckets.begin(), {count, draw(0, 900)});
      count = shape.buckets[0].end();
    }
    const Outcome outcome = sum(shape, [&](int rank) { return random_floats(count, rank); });
    Doubles expected(count);
    for (int rank = 0; rank < shape.workers; ++rank) {
      std::ranges::transform(expected, random_floats(count, rank), expected.begin(), std::plus());
    }
    ASSERT_TRUE(all_near(outcome.sums[0], expected, 1e-5)) << "trial " << trial;
    ASSERT_EQ(outcome.sums, std::vector(shape.workers, outcome.sums[0])) << "trial " << trial;
  }
}

TEST_P(SyncSuite, ThePathAndTheOrderOfEventsDoNotChangeABit) {
  const auto input = [](int rank) { return random_floats(3001, rank); };
  const bool follows_nodes = GetParam().ps.node_reduce || GetParam().backend == "rings" ||
                             GetParam().backend == "hierarchical" || GetParam().backend == "auto";
  const Floats first = sum({11, follows_nodes ? 3 : 1, 1, 256}, input).sums[0];
  EXPECT_EQ(sum({11, 3, 3, 256}, input).sums[0], first);
  if (follows_nodes) return;
  EXPECT_EQ(sum({11, 1, 2, 256}, input).sums[0], first);
  EXPECT_EQ(sum({11, 99, 4, 256}, input).sums[0], first);
}

TEST_P(SyncSuite, Fixed64GivesTheExactSumAndBf16NearlyThat) {
  const auto input = [](int rank) { return random_floats(1001, rank); };
  for (const int workers : {1, 2, 5, 12}) {
    Doubles expected(1001);  // exact: the inputs are multiples of 2^-24
    for (int rank = 0; rank < workers; ++rank) {
      std::ranges::transform(expected, input(rank), expected.begin(), std::plus());
    }
    Trial trial{
        workers, 3, uint64_t(workers), 500, {{600, 401}, {0, 600}}, 2, ElementType::fixed64};
    EXPECT_EQ(sum(trial, input).sums,
              std::vector(workers, Floats(expected.begin(), expected.end())));
    trial.wire = ElementType::bf16;
    const std::vector<Floats> sums = sum(trial, input).sums;
    EXPECT_TRUE(all_near(sums[0], expected, workers * 0x1p-8));
    EXPECT_EQ(sums, std::vector(workers, sums[0]));
  }
}

TEST_P(SyncSuite, OverflowAndNaNAreReportedAndNeverWrapped) {
  for (const float value : {3e6F, -3e6F, NAN}) {  // three of them would pass 2^23
    const auto input = [&](int rank) { return Floats{1, rank == 1 ? value : 2, 3}; };
    EXPECT_THAT(error_of([&] { sum({.workers = 3, .wire = ElementType::fixed64}, input); }),
                ::testing::StartsWith("1: in step 0, rank 1's gradient is NaN or too large"));
  }
}

class PlainSyncSuite : public SyncSuite {};

TEST_P(PlainSyncSuite, BytesEqualTheFormulas) {
  constexpr int64_t kBytes = 4 * 2 * 840 * 3;  // M, which 1 to 8 ranks and 3 shards all divide
  for (int n = 1; n <= 8; ++n) {
    for (const int ranks_per_host : {1, 99}) {
      const auto traffic = sum({n, ranks_per_host, 1, 1024}, rank_plus_one(kBytes / 4)).traffic;
      const int servers = GetParam().extra_ranks();
      int64_t all = 0;
      for (int rank = 0; rank < n + servers; ++rank) {
        SCOPED_TRACE(fmt::format("rank {} of {} workers", rank, n));
        const int64_t sent = traffic[rank].bytes_sent;
        all += sent;
        EXPECT_EQ(traffic[rank].bytes_received, sent);
        if (servers > 0) {
          EXPECT_EQ(sent, rank < n ? kBytes : n * kBytes / servers);
        } else if (GetParam().backend == "tree") {
          EXPECT_LE(sent, 2 * kBytes);
        } else if (GetParam().shards) {
          EXPECT_EQ(sent, rank == 0 ? (n - 1) * kBytes : kBytes);
        } else {
          EXPECT_EQ(sent, 2 * kBytes * (n - 1) / n);
        }
      }
      EXPECT_EQ(all, 2 * kBytes * (servers > 0 ? n : n - 1));
    }
  }
}

TEST_P(SyncSuite, RanksOfDifferentSizesGetAnErrorThatNamesBoth) {
  const auto input = [](int rank) { return Floats(rank == 0 ? 409'600 : 409'598); };
  EXPECT_THAT(error_of([&] { sum({.workers = 3}, input); }),
              ::testing::ContainsRegex("2: .*rank 0 has 409,600 elements, ranks 1-. have 409,598"));
}

TEST_P(PlainSyncSuite, MoreOperationsThanATagCanCountKeepRunning) {
  EXPECT_EQ(sum({.workers = 2, .steps = kTags + 100}, rank_plus_one(2)).sums,
            std::vector(2, Floats(2, 3)));
}

INSTANTIATE_TEST_SUITE_P(Backends, SyncSuite, ::testing::ValuesIn(all_sync_cases()),
                         ::testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Backends, PlainSyncSuite, ::testing::ValuesIn(sync_cases()),
                         ::testing::PrintToStringParamName());

TEST(Codecs, EachIsFoundByItsType) {
  for (const Codec* codec : codecs()) EXPECT_EQ(&codec_of(codec->type()), codec) << codec->name();
}

}  // namespace
}  // namespace synclab::testing
