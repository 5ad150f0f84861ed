// However a model and its state are cut over ranks, it trains as it does on one.
#include <gmock/gmock.h>

#include "tests/support/simulated_training.h"

namespace synclab::testing {
namespace {

// Every size has room for 2, 4 and 8 slices.
SimulatedTraining sliceable() {
  SimulatedTraining training;
  training.model = {.vocabulary = 24,
                    .hidden = 16,
                    .layers = 4,
                    .heads = 16,
                    .feed_forward = 24,
                    .key_value_heads = 8,
                    .head_size = 2};
  training.train.steps = 3;
  training.train.batch = {7, 5};
  training.bucket_bytes = 2000;
  training.chunk_bytes = 400;
  return training;
}

class Draw {
 public:
  explicit Draw(uint64_t seed) : engine_(seed) {}

  int below(size_t count) { return static_cast<int>(engine_() % count); }
  bool chance(int one_in) { return below(one_in) == 0; }

  int divisor(int count, int most, bool of_two = false) {
    std::vector<int> divisors;
    for (int d = 1; d <= std::min(count, most); d = of_two ? 2 * d : d + 1) {
      if (count % d == 0) divisors.push_back(d);
    }
    return divisors[below(divisors.size())];
  }

 private:
  std::mt19937_64 engine_;
};

// What is trained.
SimulatedTraining draw_job(Draw& draw) {
  SimulatedTraining job = sliceable();
  job.model.ties_embeddings = draw.chance(2);
  if (draw.chance(2)) job.train.optimizer = {.kind = OptimizerKind::adamw, .learning_rate = 0.003};
  if (draw.chance(3)) job.train.optimizer.clip = 0.2;
  if (draw.chance(2)) {
    job.experts.emplace().config.expert_width = 8;
    job.experts->config.dense_layers = draw.below(2);
    job.experts->config.bias_rate = draw.chance(2) ? 0.01 : 0;
  }
  return job;
}

// How.
SimulatedTraining draw_layout(Draw& draw, SimulatedTraining job, uint64_t seed) {
  const int workers = std::array{2, 3, 4, 4, 6, 8, 8, 8}[draw.below(8)];
  job.ranks = {.ranks = workers, .ranks_per_host = 1 + draw.below(workers), .order_seed = seed};
  job.model.slices = draw.divisor(workers, 8, true);
  job.model.stages = draw.divisor(workers / job.model.slices, 4);
  job.model.recomputes = draw.chance(3);
  job.train.micro_batches = 1 + draw.below(5);
  const int replicas = workers / job.model.slices / job.model.stages;
  if (job.experts) job.experts->members = draw.divisor(replicas, 6);
  for (int i = 0; seed % 5 == 0 && i < replicas; ++i) job.train.shares.push_back(1 + draw.below(3));

  job.zero = draw.below(4);
  if (job.zero > 0) {
    job.sync = {std::array{"ring", "direct", "auto", "rings"}[draw.below(4)]};
  } else {
    std::vector<SyncCase> cases = all_sync_cases();
    std::erase_if(cases, [](const SyncCase& sync) { return sync.ps.priority; });
    job.sync = cases[draw.below(cases.size())];
  }
  return job;
}

TEST(Parallelism, AnySeededMixGivesTheLossesAndNormsOfOneRank) {
  for (uint64_t seed = 1; seed <= 120; ++seed) {
    Draw draw(seed);
    const SimulatedTraining job = draw_job(draw);
    const SimulatedTraining cut = draw_layout(draw, job, seed);
    SCOPED_TRACE(fmt::format(
        "seed {}: {} workers, tensor {}, pipeline {}, expert {}, zero {}, {} micro-batches, {}",
        seed, cut.ranks.ranks, cut.model.slices, cut.model.stages,
        cut.experts ? cut.experts->members : 0, cut.zero, cut.train.micro_batches,
        cut.sync.name()));
    ASSERT_NO_THROW(expect_same_training(cut.run(), job.run(), cut.ranks.ranks));
  }
}

TEST(Parallelism, TheChecksumDoesNotDependOnTheCut) {
  SimulatedTraining training = sliceable();
  training.train.optimizer.learning_rate = 0;
  const std::string whole = training.run().checksums.at(0);
  training.ranks.ranks = 8;
  training.model.slices = training.model.stages = 2;
  training.zero = 3;
  EXPECT_EQ(training.run().checksums, std::vector(8, whole));
  training.train.weights = seeded_weights(4);
  EXPECT_NE(training.run().checksums.at(0), whole);
}

TEST(Zero, EveryStageEndsWithTheBitsOfAnAllReduceUnderIntegerSums) {
  SimulatedTraining training = sliceable();
  training.ranks.ranks = 3;
  training.sync.wire = ElementType::fixed64;
  training.train.optimizer = {.kind = OptimizerKind::adamw, .learning_rate = 0.01};
  const std::vector<std::string> expected = training.run().checksums;
  for (training.zero = 1; training.zero <= 3; ++training.zero)
    EXPECT_EQ(training.run().checksums, expected) << "stage " << training.zero;
}

TEST(Zero, LearnsOverBf16) {
  SimulatedTraining training = sliceable();
  training.ranks.ranks = 4;
  const TrainSummary exact = training.run();
  training.sync.wire = ElementType::bf16;
  for (training.zero = 1; training.zero <= 3; ++training.zero)
    expect_same_training(training.run(), exact, 4, 2e-2);
}

// A ring's reduce-scatter and all-gather each send (n - 1) / n of the model.
TEST(Zero, SendsWhatThePaperSays) {
  SimulatedTraining training = sliceable();
  training.ranks.ranks = 4;
  training.bucket_bytes = 0;
  training.model.layers = 16;
  const double half =
      0.75 * static_cast<double>(Transformer(training.model).layout().count() * kFloatBytes);
  const auto halves = [&](int zero, int64_t micro_batches) {
    training.zero = zero;
    training.train.micro_batches = micro_batches;
    return training.run().bytes_sent_per_step / half;
  };
  EXPECT_NEAR(halves(1, 2), 2, 1e-9);
  EXPECT_NEAR(halves(2, 1), 2, 1e-9);
  EXPECT_NEAR(halves(2, 2), 3, 1e-9);
  // The layers at a turn are still there from the pass before.
  EXPECT_THAT(halves(3, 1), ::testing::AllOf(::testing::Gt(2.85), ::testing::Lt(3)));
}

TEST(Layout, TheSlicesOfATensorCoverItOnce) {
  ParameterLayout layout(3);
  layout.add("stacked", 5, 2, Initial::normal, kEveryWorker, Slicing::by_rows({3, 1, 1}));
  layout.add("columns", 4, 2, Initial::normal, kEveryWorker, Slicing::by_columns());
  std::vector<int> owners(layout.count(), -1);
  for (int slice = 0; slice < 3; ++slice) {
    const ParameterLayout part = layout.part({0, 1}, slice);
    part.for_each_run({0, part.count()}, [&](const ParameterLayout::Run& run) {
      for (int64_t i = 0; i < run.range.count; ++i)
        owners.at(run.whole.origin + run.first + i) += 1 + slice;
    });
  }
  std::string picture;
  for (const int owner : owners) picture += std::to_string(owner);
  EXPECT_EQ(picture,
            "000000111111222222"
            "001122"
            "001122"
            "001122001122001122001122");
}

}  // namespace
}  // namespace synclab::testing
