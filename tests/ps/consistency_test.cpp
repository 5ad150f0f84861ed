// Backends whose workers are not in step, on a model whose parameters tell their own history.
#include <gmock/gmock.h>

#include <random>
#include <set>

#include "sync/local_sgd.h"
#include "tests/support/simulated_training.h"

namespace synclab::testing {
namespace {

using enum ps::PlacementKind;
using enum ps::Consistency::Kind;

constexpr int kWorkers = 4;
constexpr int64_t kCount = 50;
constexpr int64_t kSteps = 12;

// Parameters start at zero.
SyncSetup setup_for(Transport& t, const SyncChoice& choice, double learning_rate) {
  const int64_t count = choice.workers.contains(t.rank()) ? kCount : 0;
  return {.workers = choice.workers,
          .buckets = {{20, 30}, {0, 20}},
          .gradients = t.allocate(count),
          .parameters = t.allocate(count),
          .wire = allocate_wire(t, count, choice.wire),
          .optimizer = OptimizerOptions{.learning_rate = learning_rate},
          .initialise = [](Range, const Buffer&) {},
          .steps = kSteps};
}

// Calls gradient_of(turn, parameters) for each of this worker's turns. Returns, by step, what
// became of its gradient.
template <class GradientOf>
auto take_turns(Transport& t, GradientSync& sync, GradientOf gradient_of) {
  std::map<int64_t, PushOutcome> outcomes;
  while (const std::optional<Turn> turn = sync.next_turn()) {
    sync.begin_step(turn->step);
    if (sync.is_worker()) {
      write(t.device(), sync.setup().gradients,
            gradient_of(*turn, read(t.device(), sync.setup().parameters)));
      for (const int bucket : {0, 1}) sync.release_gradients(bucket, true);
    }
    sync.finish_step();
    if (sync.is_worker()) outcomes[turn->step] = sync.outcome();
  }
  return outcomes;
}

void dawdle(Transport& t, GradientSync& sync, uint64_t pauses) {
  for (; pauses > 0; --pauses) {
    sync.progress();
    t.context().sleep(5e-6);
  }
}

// Each gradient is -1/4 at a rate of 1, so under ssp a parameter's value is its version.
TEST(Ssp, NoUpdateIsStalerThanTheBoundInAnyOrderOfEvents) {
  std::set<std::pair<int64_t, int64_t>> reached;  // bounds, and the worst staleness under them
  for (uint64_t seed = 1; seed <= 100; ++seed) {
    const auto bound = static_cast<int64_t>(seed % 4);
    const SyncCase kind{
        "ps", std::array{colocated, dedicated, hybrid}[seed % 3], 2, {.consistency = {ssp, bound}}};
    std::map<std::pair<int64_t, int>, int64_t> seen;  // by step and rank
    std::map<std::pair<int64_t, int>, int64_t> recorded;
    on_simulated_ranks({kWorkers + kind.extra_ranks(), int(1 + seed % 5), seed}, [&](Transport& t) {
      const SyncChoice choice = kind.bind(t, 16);
      const auto sync = choice.make(setup_for(t, choice, 1));
      std::mt19937 engine(seed * 100 + t.rank());
      take_turns(t, *sync, [&](Turn turn, const Floats& versions) {
        seen[{turn.step, t.rank()}] = turn.step - static_cast<int64_t>(std::ranges::min(versions));
        dawdle(t, *sync, engine() % (t.rank() == 3 ? 200 : 20));
        return Floats(kCount, -1.0F / kWorkers);
      });
      for (const ServedStep& served : sync->take_served()) {
        for (const auto& [rank, staleness] : served.pushes) {
          recorded[{served.step, rank}] = std::max(recorded[{served.step, rank}], staleness);
        }
      }
    });
    ASSERT_EQ(seen.size(), kWorkers * kSteps);
    ASSERT_EQ(recorded, seen) << "seed " << seed;
    int64_t worst = 0;
    for (const auto& [turn, staleness] : seen) worst = std::max(worst, staleness);
    ASSERT_LE(worst, bound) << "seed " << seed;
    reached.emplace(bound, worst);
  }
  for (int64_t bound = 0; bound < 4; ++bound) EXPECT_TRUE(reached.contains({bound, bound}));
}

TEST(Ssp, StalenessZeroIsBsp) {
  SimulatedTraining training{.sync = {"ps"}, .ranks = {3, 2, 7}};
  training.train.optimizer = {OptimizerKind::adamw, 3e-3, 0.1};
  for (const ElementType wire : {ElementType::f32, ElementType::fixed64}) {
    training.sync = {"ps", hybrid, 1, {}, wire};
    const TrainSummary expected = training.run();
    training.sync.ps.consistency = {ssp, 0};
    const TrainSummary actual = training.run();
    expect_same_training(actual, expected, 3);
    EXPECT_EQ(actual.staleness_max, 0);
    EXPECT_TRUE(wire == ElementType::f32 || actual.checksums == expected.checksums);
  }
}

// Each push adds 1, so a parameter's value counts the updates.
TEST(Async, EveryTurnIsTakenOnceAndAppliedOnce) {
  for (uint64_t seed = 1; seed <= 30; ++seed) {
    const SyncCase kind{
        "ps", std::array{colocated, dedicated, hybrid}[seed % 3], 2, {.consistency = {async}}};
    std::multiset<int64_t> turns;
    std::vector<int> turns_of(kWorkers);
    on_simulated_ranks({kWorkers + kind.extra_ranks(), int(1 + seed % 5), seed}, [&](Transport& t) {
      const SyncChoice choice = kind.bind(t, 16);
      const auto sync = choice.make(setup_for(t, choice, 1));
      take_turns(t, *sync, [&](Turn turn, const Floats&) {
        turns.insert(turn.step * kWorkers + turn.part);
        ++turns_of[t.rank()];
        dawdle(t, *sync, t.rank() == 3 ? 400 : 0);
        return Floats(kCount, -1);
      });
      if (!sync->is_worker()) return;
      EXPECT_EQ(read(t.device(), sync->setup().parameters), Floats(kCount, kWorkers * kSteps));
    });
    EXPECT_EQ(std::vector<int>(turns.begin(), turns.end()),
              Group::of_first(kWorkers * kSteps).ranks());
    EXPECT_LT(turns_of[3], turns_of[1]);
  }
}

// Worker w's own mean gradient is -6 * 2^w, so an update tells whose pushes it took.
TEST(BackupWorkers, EachUpdateIsTheMeanOfEnoughFreshGradientsOnAllShardsAlike) {
  for (uint64_t seed = 1; seed <= 45; ++seed) {
    const int backups = 1 + static_cast<int>(seed / 3 % 3);
    const SyncCase kind{"ps",
                        std::array{colocated, dedicated, hybrid}[seed % 3],
                        2,
                        {.consistency = {.kind = backup, .backup_workers = backups}}};
    std::vector<std::map<int64_t, Floats>> seen(kWorkers);  // by step; the last is the final model
    std::vector<std::vector<int>> taken(kSteps);
    on_simulated_ranks({kWorkers + kind.extra_ranks(), int(1 + seed % 5), seed}, [&](Transport& t) {
      const SyncChoice choice = kind.bind(t, 16);
      const auto sync = choice.make(setup_for(t, choice, 1));
      std::mt19937 engine(seed * 100 + t.rank());
      const auto outcomes = take_turns(t, *sync, [&](Turn turn, const Floats& parameters) {
        seen[t.rank()][turn.step] = parameters;
        dawdle(t, *sync, engine() % (t.rank() == 3 ? 300 : 60));
        return Floats(kCount, -6.0F * static_cast<float>(1 << t.rank()) / kWorkers);
      });
      for (const auto& [step, outcome] : outcomes) {
        EXPECT_EQ(outcome.weight, outcome.is_late ? 0 : 1);
        if (!outcome.is_late) taken[step].push_back(t.rank());
      }
      if (sync->is_worker()) seen[t.rank()][kSteps] = read(t.device(), sync->setup().parameters);
    });
    double expected = 0;
    for (int64_t step = 0; step < kSteps; ++step) {
      ASSERT_EQ(std::ssize(taken[step]), kWorkers - backups) << "seed " << seed;
      for (const int w : taken[step])
        ASSERT_TRUE(all_near(seen[w][step], Doubles(kCount, expected), 1e-6)) << "seed " << seed;
      for (const int w : taken[step]) expected += 6.0 * (1 << w) / (kWorkers - backups);
    }
    for (auto& of_worker : seen)
      ASSERT_TRUE(all_near(of_worker[kSteps], Doubles(kCount, expected), 1e-6)) << "seed " << seed;
  }
}

constexpr std::array kWeights{1.0, 0.5, 0.0, 0.25};

template <bool kEachPush>
ps::Policy weighs_by_rank(ps::PolicyOptions& /*options*/) {
  return {.updates_each_push = kEachPush,
          .weight = [](const ps::Push& push) { return kWeights[push.rank]; }};
}

// Each push adds its weight. All sums are exact, even in bf16.
TEST(OwnPolicy, ItsWeightsAreAppliedInEveryWireFormat) {
  uint64_t seed = 0;
  for (const ps::MakePolicy policy : {weighs_by_rank<false>, weighs_by_rank<true>}) {
    for (const ElementType wire : {ElementType::f32, ElementType::bf16, ElementType::fixed64}) {
      for (const ps::PlacementKind placement : {colocated, dedicated}) {
        const SyncCase kind{
            "ps", placement, 2, {.consistency = {.kind = own, .own = policy}}, wire};
        double expected = 0;
        std::vector<Floats> models;
        on_simulated_ranks({kWorkers + kind.extra_ranks(), 2, ++seed}, [&](Transport& t) {
          const SyncChoice choice = kind.bind(t, 16);
          const auto sync = choice.make(setup_for(t, choice, 1));
          take_turns(t, *sync, [&](Turn, const Floats&) {
            expected += kWeights[t.rank()];
            return Floats(kCount, -1);
          });
          if (sync->is_worker()) models.push_back(read(t.device(), sync->setup().parameters));
        });
        EXPECT_THAT(models, ::testing::Each(Floats(kCount, static_cast<float>(expected))))
            << kind.name();
        EXPECT_EQ(models.size(), kWorkers);
      }
    }
  }
}

std::string failure_under(ps::MakePolicy policy) {
  const SyncCase kind{"ps", colocated, 2, {.consistency = {.kind = own, .own = policy}}};
  return error_of([&] {
    on_simulated_ranks({kWorkers}, [&](Transport& t) {
      const SyncChoice choice = kind.bind(t, 16);
      const auto sync = choice.make(setup_for(t, choice, 1));
      take_turns(t, *sync, [](Turn, const Floats&) { return Floats(kCount); });
    });
  });
}

TEST(OwnPolicy, AMistakeEndsTheRunAndIsNamed) {
  using ::testing::HasSubstr;
  EXPECT_THAT(
      failure_under([](ps::PolicyOptions&) -> ps::Policy {
        return {.may_answer = [](const ps::Pull& pull) { return pull.version > pull.step; }};
      }),
      HasSubstr("the policy deadlocks"));
  EXPECT_THAT(failure_under([](ps::PolicyOptions&) -> ps::Policy {
                return {.weight = [](const ps::Push&) { return kUnknown; }};
              }),
              HasSubstr("return one from 0 to 1"));
  EXPECT_THAT(failure_under([](ps::PolicyOptions&) { return ps::Policy{.open_steps = 0}; }),
              HasSubstr("open_steps is 0"));
}

TEST(Stale, BothStillLearnInEveryWireFormat) {
  for (const ps::Consistency consistency : {ps::Consistency{ssp, 2}, {async}}) {
    for (const ElementType wire : {ElementType::f32, ElementType::bf16, ElementType::fixed64}) {
      SimulatedTraining training{.sync = {"ps", colocated, {}, {.consistency = consistency}, wire},
                                 .ranks = {4, 2, 3}};
      training.train.steps = 60;
      training.train.optimizer = {OptimizerKind::adamw, 3e-3};
      training.train.lateness.delay_s = {{1, 1e-3}};
      const TrainSummary stale = training.run();
      training.sync = {"ring"};
      const TrainSummary in_step = training.run();
      ASSERT_EQ(stale.loss.size(), 60);
      const double gain = in_step.loss.front() - in_step.loss.back();
      EXPECT_GT(gain, 0.3);
      EXPECT_GT(stale.loss.front() - stale.loss.back(), 0.7 * gain);
      EXPECT_GT(stale.staleness_mean, 1);
    }
  }
}

// Worker w pulls the parameters toward w, with a curvature and a share of the batch of its own.
TEST(LocalSgd, FollowsItsDefinitionOnEveryBackend) {
  constexpr int64_t kPeriod = 5;
  constexpr double kRate = 0.1;
  constexpr std::array kShares{0.4, 0.3, 0.2, 0.1};
  const auto gradient = [](int w, double x) { return (w + 1) * (x - w); };
  std::array<double, kWorkers> expected{};
  for (int64_t step = 1; step <= kSteps; ++step) {
    double mean = 0;
    for (int w = 0; w < kWorkers; ++w) {
      mean += kShares[w] * (expected[w] -= kRate * gradient(w, expected[w]));
    }
    if (step % kPeriod == 0 || step == kSteps) expected.fill(mean);
  }

  for (const SyncCase& kind : all_sync_cases()) {
    on_simulated_ranks({kWorkers + kind.extra_ranks(), 2, 9}, [&](Transport& t) {
      const SyncChoice choice = kind.bind(t, 32);
      const int w = t.rank();
      LocalSgd sync(t, setup_for(t, choice, kRate), choice.make, kPeriod, kShares[w % kWorkers]);
      take_turns(t, sync, [&](Turn, const Floats& x) {
        return Floats(kCount, static_cast<float>(kShares[w] * gradient(w, x[0])));
      });
      sync.settle();
      if (!sync.is_worker()) return;
      EXPECT_TRUE(
          all_near(read(t.device(), sync.setup().parameters), Doubles(kCount, expected[0]), 1e-6))
          << kind.name();
      if (kind.backend != "ring") return;
      EXPECT_EQ(t.traffic().totals().messages_sent, 3 * 2 * 6);
    });
  }
}

}  // namespace
}  // namespace synclab::testing
