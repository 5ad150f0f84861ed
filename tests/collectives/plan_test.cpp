#include "collectives/plan.h"

#include <gmock/gmock.h>

#include <bit>
#include <set>

#include "collectives/executor.h"
#include "tests/support/algorithm_specs.h"
#include "tests/support/ranks.h"
#include "tests/support/values.h"

namespace synclab::testing {
namespace {

Plan plan_of(Algorithm algorithm, int ranks, int rank) {
  return compile(spec_of(algorithm, ranks), {rank, 1})[0];
}

int64_t messages_sent(const Plan& plan) {
  int64_t messages = 0;
  for (const Step& step : plan.steps) {
    if (step.sends() || step.kind == Step::Kind::reduce_and_reply)
      messages += std::ssize(step.peers);
  }
  return messages;
}

TEST(Ring, SendsTwoLapsOfMessagesToTheNextRank) {
  for (int n = 3; n <= 9; ++n) {
    for (int rank = 0; rank < n; ++rank) {
      const Plan plan = plan_of(algorithm_named("ring"), n, rank);
      EXPECT_EQ(messages_sent(plan), 2 * (n - 1));
      for (const Step& step : plan.steps) {
        EXPECT_EQ(step.peers, std::vector{(rank + (step.sends() ? 1 : n - 1)) % n});
      }
    }
  }
}

TEST(Tree, NoRankSendsMoreThanFourHalves) {
  for (int n = 1; n <= 130; ++n) {
    for (int rank = 0; rank < n; ++rank) {
      ASSERT_LE(messages_sent(plan_of(algorithm_named("tree"), n, rank)), 4) << rank << " of " << n;
    }
  }
}

double simulated_time_s(Algorithm algorithm, int ranks) {
  double slowest_s = 0;
  on_simulated_ranks({.ranks = ranks}, [&](Transport& t) {
    const Buffer values = t.allocate(ranks);
    PlanCache plans(PlanCache::For::one_rank);
    Executor executor({t, plans, 1 << 20}, spec_of(algorithm, ranks));
    executor.start(values);
    t.wait_until([&] { return executor.advance(); }, [] { return "a test"; });
    slowest_s = std::max(slowest_s, t.context().now_s());
  });
  return slowest_s;
}

TEST(Executor, EachAlgorithmTakesItsHops) {
  const double hop_s = simulated_time_s(algorithm_named("ring"), 2) / 2;
  EXPECT_NEAR(simulated_time_s(algorithm_named("ring"), 64) / hop_s, 2 * 63, 0.5);
  EXPECT_NEAR(simulated_time_s(algorithm_named("tree"), 64) / hop_s, 2 * 6, 0.5);
  EXPECT_NEAR(simulated_time_s(algorithm_named("binomial"), 64) / hop_s, 2 * 6, 0.5);
  EXPECT_NEAR(simulated_time_s(algorithm_named("halving"), 64) / hop_s, 2 * 6, 0.5);
  EXPECT_NEAR(simulated_time_s(algorithm_named("doubling"), 64) / hop_s, 6, 0.5);
  EXPECT_NEAR(simulated_time_s(algorithm_named("direct"), 8) / hop_s, 2, 0.5);
}

TEST(Schedule, AReduceAndItsCopyBackBecomeOneStep) {
  for (const Algorithm algorithm : {algorithm_named("ring"), algorithm_named("tree")}) {
    std::set<Step::Kind> kinds;
    for (const Step& step : plan_of(algorithm, 2, 0).steps) kinds.insert(step.kind);
    EXPECT_EQ(kinds, (std::set{Step::Kind::send_for_reply, Step::Kind::reduce_and_reply}));
  }
}

TEST(Schedule, AnImpossibleTransferIsNamed) {
  EXPECT_THAT(error_of([] { plan_of([](Schedule& s) { s.copy(0, 1, 2); }, 2, 0); }),
              ::testing::HasSubstr("moves chunk 0 from rank 1 to rank 2"));
}

// Any transfers at all, against doing them one by one in the order in which they are written.
template <class Sink>
void random_transfers(Sink& sink, int ranks, int chunks) {
  std::mt19937 engine(ranks);
  for (int i = 0; i < 600; ++i) {
    const auto chunk = static_cast<int>(engine() % chunks);
    const auto to = static_cast<int>(engine() % ranks);
    std::vector<int> others = Group::of_first(ranks).without(to).ranks();
    std::shuffle(others.begin(), others.end(), engine);
    const size_t reduces = engine() % ranks;
    const size_t copies = engine() % ranks;
    for (size_t k = 0; k < reduces; ++k) sink.reduce(chunk, others[k], to);
    for (size_t k = 0; k < copies; ++k) sink.copy(chunk, to, others[k]);
    if (engine() % 4 == 0) sink.swap_and_sum(chunk, to, others[0]);
  }
}

TEST(Executor, RunsAnyScheduleAsItIsWritten) {
  static constexpr int kChunks = 70;
  struct OneByOne {
    std::vector<Floats> values;
    void reduce(int c, int from, int to) { values[to][c] += values[from][c]; }
    void copy(int c, int from, int to) { values[to][c] = values[from][c]; }
    void swap_and_sum(int c, int a, int b) { values[a][c] = values[b][c] += values[a][c]; }
  };
  const Algorithm algorithm = [](Schedule& s) {
    s.cut(kChunks);
    random_transfers(s, s.ranks(), kChunks);
  };
  for (int ranks = 2; ranks <= 7; ++ranks) {
    OneByOne expected;
    for (int rank = 0; rank < ranks; ++rank)
      expected.values.push_back(random_floats(kChunks, rank));
    random_transfers(expected, ranks, kChunks);
    on_simulated_ranks({ranks, 3, uint64_t(ranks)}, [&](Transport& t) {
      const Buffer values = t.allocate(kChunks);
      write(t.device(), values, random_floats(kChunks, t.rank()));
      PlanCache plans(PlanCache::For::one_rank);
      Executor executor({t, plans, 4}, spec_of(algorithm, ranks));
      executor.start(values);
      t.wait_until([&] { return executor.advance(); }, [] { return "a test"; });
      EXPECT_EQ(read(t.device(), values), expected.values[t.rank()]);
    });
  }
}

// Rank r holds r + 1 + i / 4096 at element i, which sums exactly.
TEST(Executor, AReduceScatterAndAnAllGatherMakeAnAllReduce) {
  constexpr int64_t kCount = 1001;
  const auto input = [](int rank) {
    Floats values(kCount);
    for (int i = 0; i < kCount; ++i) values[i] = static_cast<float>(rank + 1 + i / 4096.0);
    return values;
  };
  for (const char* name : {"ring", "rings", "halving", "direct", "hierarchical"}) {
    for (const int ranks : {1, 2, 6, 11}) {
      std::vector<int> owners(kCount);
      on_simulated_ranks({ranks, 3, 5}, [&](Transport& t) {
        PlanCache plans(PlanCache::For::one_rank);
        const Buffer values = t.allocate(kCount);
        const auto run = [&](Collective collective) {
          Executor executor({t, plans, 100}, spec_of(algorithm_named(name), ranks, 3, collective));
          executor.start(values);
          t.wait_until([&] { return executor.advance(); }, [] { return "a test"; });
          return executor.owned(values);
        };
        Floats sums(kCount);
        for (int r = 0; r < ranks; ++r)
          std::ranges::transform(sums, input(r), sums.begin(), std::plus());
        write(t.device(), values, input(t.rank()));
        const std::vector<Range> owned = run(Collective::reduce_scatter);
        Floats kept(kCount, NAN);
        for (const Range& range : owned) {
          std::ranges::copy(read(t.device(), values.slice(range)), kept.begin() + range.begin);
          for (int64_t i = range.begin; i < range.end(); ++i) ++owners[i];
        }
        write(t.device(), values, kept);
        EXPECT_EQ(run(Collective::all_gather), owned);
        EXPECT_EQ(read(t.device(), values), sums) << name << " on " << ranks;

        write(t.device(), values, input(t.rank()));
        run(Collective::broadcast);
        EXPECT_EQ(read(t.device(), values), input(0)) << name << " on " << ranks;
      });
      EXPECT_EQ(owners, std::vector(kCount, 1));
    }
  }
}

}  // namespace
}  // namespace synclab::testing
