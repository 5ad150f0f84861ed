#include <gmock/gmock.h>

#include "tests/support/simulated_training.h"

namespace synclab::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::HasSubstr;
using Kind = ps::Consistency::Kind;

class Checkpoints : public ::testing::Test {
 protected:
  Checkpoints() {
    training.ranks.ranks = 3;
    training.model.vocabulary = 32;
    training.model.feed_forward = 36;
    training.train.optimizer = {.kind = OptimizerKind::adamw, .learning_rate = 0.01};
  }

  static TrainSummary unbroken(SimulatedTraining job) {
    job.train.steps = 8;
    return job.run();
  }

  TrainSummary until(SimulatedTraining job, int64_t steps, int64_t every = 2) const {
    job.train.steps = steps;
    job.train.checkpoints = {folder, every, fs::exists(folder), facts};
    return job.run();
  }

  fs::path part(int step, int rank) const {
    return Checkpoint::part_path(folder / fmt::format("step-{:08}", step), rank);
  }

  SimulatedTraining training;
  ScratchFolder scratch;
  fs::path folder = scratch.path() / "saved";
  RunFacts facts{{"--seed", "3"}};
};

TEST_F(Checkpoints, EveryBackendResumesToTheBitsOfAnUnbrokenRun) {
  std::vector<SimulatedTraining> jobs;
  for (const SyncCase& sync : all_sync_cases()) jobs.emplace_back(training).sync = sync;
  for (int zero = 1; zero <= 3; ++zero) jobs.emplace_back(training).zero = zero;
  jobs.emplace_back(training).train.local_steps = 2;
  jobs.emplace_back(training).sync = SyncCase{"ps"}.in(ElementType::bf16);
  jobs.emplace_back(jobs[0]).zero = 2;
  jobs.back().sync.wire = ElementType::bf16;
  jobs.emplace_back(training).sync =
      SyncCase{"ps", ps::PlacementKind::dedicated, 2, {.consistency = {Kind::ssp, 0}}}.in(
          ElementType::fixed64);
  jobs.emplace_back(training).experts.emplace().ep_size = 3;
  jobs.back().experts->config.bias_rate = 0.05;
  for (size_t i = 0, in_fp32 = jobs.size(); i < in_fp32; ++i) jobs.push_back(jobs[i].in_bf16());
  for (const SimulatedTraining& job : jobs) {
    SCOPED_TRACE(fmt::format("job {}: {}", &job - jobs.data(), job.sync.name()));
    fs::remove_all(folder);
    until(job, 4);
    const TrainSummary resumed = until(job, 8);
    const TrainSummary expected = unbroken(job);
    EXPECT_EQ(resumed.first_step, 4);
    EXPECT_EQ(resumed.loss, std::vector(expected.loss.begin() + 4, expected.loss.end()));
    EXPECT_EQ(resumed.checksums, expected.checksums);
  }
}

TEST_F(Checkpoints, ResumeUnderOtherBackendsRanksAndCuts) {
  training.experts.emplace().config.expert_width = 8;
  const TrainSummary expected = unbroken(training);
  std::vector<SimulatedTraining> legs(4, training);
  legs[0].sync = {"ps", ps::PlacementKind::dedicated, 2};
  legs[0].experts->ep_size = 3;
  legs[1].ranks.ranks = 8;
  legs[1].model.tp_size = legs[1].model.pp_size = legs[1].experts->ep_size = 2;
  legs[1].zero = 3;
  legs[2].ranks.ranks = 1;
  legs[3].sync = {"ps"};
  legs[3].ranks.ranks = legs[3].model.tp_size = 2;
  for (int64_t leg = 0; leg < 4; ++leg) {
    const TrainSummary part = until(legs[leg], 2 * leg + 2);
    ASSERT_EQ(part.loss.size(), 2);
    for (int i = 0; i < 2; ++i) {
      EXPECT_NEAR(part.loss[i] / expected.loss[2 * leg + i], 1, 1e-4) << leg;
      EXPECT_NEAR(part.grad_norm[i] / expected.grad_norm[2 * leg + i], 1, 1e-4) << leg;
    }
  }
}

// A checkpoint in the middle of a run is that of a run that ends there, even where ranks are out of
// step.
TEST_F(Checkpoints, HoldExactlyTheStepsBeforeThem) {
  training.sync =
      SyncCase{"ps", ps::PlacementKind::colocated, {}, {.consistency = {Kind::ssp, 0}}}.in(
          ElementType::fixed64);
  until(training, 6, 4);
  fs::remove_all(part(6, 0).parent_path());
  EXPECT_EQ(until(training, 8).checksums, unbroken(training).checksums);

  for (uint64_t seed = 1; seed <= 10; ++seed) {
    fs::remove_all(folder);
    training.ranks.order_seed = seed;
    training.sync = {"ps",
                     seed % 2 == 0 ? ps::PlacementKind::colocated : ps::PlacementKind::dedicated,
                     2,
                     {.consistency = {seed < 6 ? Kind::async : Kind::ssp, seed < 6 ? 0 : 2}}};
    const TrainSummary first = until(training, 9, 1);
    const TrainSummary second = until(training, 20, 3);
    ASSERT_EQ(second.loss.size(), 11);
    EXPECT_LT(second.loss.back(), first.loss.front());
  }
}

TEST_F(Checkpoints, TheLatestTwoAreKept) {
  until(training, 7);
  std::set<std::string> names;
  for (const auto& entry : fs::directory_iterator(folder)) names.insert(entry.path().filename());
  EXPECT_THAT(names, ::testing::ElementsAre("lock", "step-00000006", "step-00000007"));
}

TEST_F(Checkpoints, ADamagedOneIsPassedOverForTheOneBefore) {
  const std::vector<std::string> expected = unbroken(training).checksums;
  const std::vector<std::function<void(const fs::path&)>> damages{
      [](const fs::path& path) { fs::resize_file(path, fs::file_size(path) - 1); },
      [](const fs::path& path) { fs::resize_file(path, 0); },
      [](const fs::path& path) { fs::remove(path); },
      [](const fs::path& path) {
        std::fstream(path, std::ios::in | std::ios::out).seekp(900) << "x";
      },
      [&](const fs::path& path) {
        fs::copy_file(part(2, 1), path, fs::copy_options::overwrite_existing);
      }};
  for (const auto& damage : damages) {
    fs::remove_all(folder);
    until(training, 4);
    damage(part(4, 1));
    const TrainSummary resumed = until(training, 8);
    EXPECT_EQ(resumed.first_step, 2);
    EXPECT_EQ(resumed.checksums, expected);
  }
}

TEST_F(Checkpoints, WhatCannotBeResumedIsRefusedAndLeftAsItIs) {
  until(training, 4);
  EXPECT_THAT(error_of([&] { until(training, 4); }), HasSubstr("has done 4 steps already"));
  facts["--seed"] = "4";
  EXPECT_THAT(error_of([&] { until(training, 8); }), HasSubstr("--seed was 3, and is now 4"));
  training.train.checkpoints = {folder, 2};
  EXPECT_THAT(error_of([&] { training.run(); }), HasSubstr("pass --resume"));
  for (const int step : {2, 4}) fs::resize_file(part(step, 2), 100);
  EXPECT_THAT(error_of([&] { until(training, 8); }), HasSubstr("no checkpoint is whole"));
  EXPECT_TRUE(fs::exists(part(2, 0)) && fs::exists(part(4, 0)));
}

}  // namespace
}  // namespace synclab::testing
