// The product's CUDA path, over the stand-in.
#include <gmock/gmock.h>

#include "runtime/hardware/gpu_choice.h"
#include "runtime/hardware/requirements.h"
#include "tests/cuda/gpu_ranks.h"
#include "tests/cuda/standin/standin.h"
#include "tests/support/exchange_case.h"

namespace synclab::testing {

void PrintTo(const GpuRanks& ranks, std::ostream* out) {
  *out << name_of(ranks.path) << (ranks.cpu_ranks > 0 ? "_server_on_cpu" : "");
}

namespace {

using ::testing::HasSubstr;
using enum MemoryPath;

constexpr int kSeeds = 20;

std::vector<Cluster> gpu_clusters() {
  std::vector<Cluster> all;
  for (const MemoryPath path : {ipc, direct, staged}) {
    all.push_back({name_of(path), [path](const RankBody& body) {
                     for (const int ranks : {2, 3, 11})
                       GpuRanks{path}({ranks, 1, uint64_t(ranks)}, body);
                   }});
  }
  return all;
}

SimulatedTraining tiny() {
  return {.model = transformer_presets()[0].config,
          .train = {.steps = 2,
                    .batch = {3, 4},
                    .weights = seeded_weights(1),
                    .optimizer = {.kind = OptimizerKind::sgd, .learning_rate = 0.1}},
          .bucket_bytes = 900'000,
          .chunk_bytes = 128 << 10};
}

using GpuCase = std::tuple<SyncCase, GpuRanks>;

std::vector<GpuCase> gpu_cases() {
  const SyncCase dedicated{"ps", ps::PlacementKind::dedicated, 1};
  std::vector<GpuCase> cases{{{"nccl"}, {staged}}, {dedicated, {ipc, 1}}};
  for (const MemoryPath path : {ipc, direct, staged}) {
    for (const SyncCase& sync : {SyncCase{"ring"}, {"tree"}, {"ps"}, dedicated})
      cases.push_back({sync, {path}});
  }
  return cases;
}

class GpuTraining : public ::testing::TestWithParam<GpuCase> {
 protected:
  static void expect_as_on_the_cpu(SimulatedTraining training, int seeds) {
    const TrainSummary expected = training.run();
    std::tie(training.sync, training.on_ranks) = GetParam();
    for (int seed = 1; seed <= seeds; ++seed) {
      SCOPED_TRACE(fmt::format("seed {}", seed));
      training.ranks = {seed % 4 == 0 ? 3 : 2, 1, uint64_t(seed)};
      expect_same_training(training.run(), expected, training.ranks.ranks);
    }
  }
};

TEST_P(GpuTraining, TinyFollowsTheCpuUnderEverySeed) { expect_as_on_the_cpu(tiny(), kSeeds); }

TEST_P(GpuTraining, SoDoOddSizesWithAdamWClippingAndMicroBatches) {
  SimulatedTraining training;
  training.train.steps = 3;
  training.train.batch = {3, 5};
  training.train.micro_batches = 2;
  training.train.optimizer = {OptimizerKind::adamw, 3e-3, 0.1, 0.3};
  expect_as_on_the_cpu(training, 4);
}

// Every other backend and manner, by turns on each path and in each wire format.
TEST(GpuBackends, AllFollowTheCpu) {
  std::vector<SyncCase> cases = all_sync_cases();
  cases.push_back(
      {"ps", ps::PlacementKind::hybrid, 1, {.consistency = {ps::Consistency::Kind::ssp, 0}}});
  cases.push_back({"nccl"});
  SimulatedTraining training;
  training.model.layers = 1;
  training.train.steps = 3;
  training.train.batch = {3, 3};
  uint64_t seed = 0;
  for (const int64_t local_steps : {1, 2}) {
    training.train.local_steps = local_steps;
    training.ranks.ranks = 3;
    training.sync = {"ring"};
    training.on_ranks = on_simulated_ranks;
    const TrainSummary expected = training.run();
    for (size_t i = 0; i < (local_steps == 1 ? 9 * cases.size() : 9); ++i) {
      using enum ElementType;
      training.sync = cases[i / 9].in(std::array{f32, bf16, fixed64}[i / 3 % 3]);
      training.on_ranks = GpuRanks{std::array{ipc, direct, staged}[i % 3]};
      training.ranks.order_seed = ++seed;
      SCOPED_TRACE(fmt::format("{} on path {}", training.sync.name(), i % 3));
      const TrainSummary run = training.run();
      EXPECT_TRUE(all_near(run.loss, expected.loss, training.sync.wire == bf16 ? 1e-2 : 1e-4));
      EXPECT_EQ(run.checksums, std::vector(3, run.checksums[0]));
    }
  }
}

TEST(GpuBackends, CutModelsShardedStateAndCheckpointsFollowTheCpu) {
  SimulatedTraining training;
  training.model = {.vocabulary = 12, .hidden = 8, .layers = 2, .heads = 2, .feed_forward = 10};
  training.train.steps = 3;
  training.train.batch = {4, 3};
  training.train.optimizer = {OptimizerKind::adamw, 3e-3};
  const TrainSummary whole = training.run();
  training.train.micro_batches = 2;
  for (int seed = 0; seed < 12; ++seed) {
    SCOPED_TRACE(fmt::format("seed {}", seed));
    const ScratchFolder folder;
    training.zero = seed % 4;
    training.sync = {training.zero > 0 ? "ring" : (seed == 4 ? "ps" : "nccl")};
    training.on_ranks = GpuRanks{std::array{ipc, direct, staged}[seed % 3]};
    training.model.tp_size = seed / 4 == 1 ? 1 : 2;
    training.model.pp_size = seed / 4 == 0 ? 1 : 2;
    training.ranks = {2 * training.model.tp_size * training.model.pp_size, 1, uint64_t(seed + 1)};
    for (const int64_t steps : {2, 3}) {
      training.train.steps = steps;
      training.train.checkpoints = {folder.path(), 0, steps == 3};
      const TrainSummary part = training.run();
      EXPECT_NEAR(part.loss.back() / whole.loss[steps - 1], 1, 1e-4);
      EXPECT_NEAR(part.grad_norm.back() / whole.grad_norm[steps - 1], 1, 1e-4);
      EXPECT_EQ(part.checksums, std::vector(training.ranks.ranks, part.checksums[0]));
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Standin, GpuTraining, ::testing::ValuesIn(gpu_cases()));
INSTANTIATE_TEST_SUITE_P(Standin, TransportSuite, ::testing::ValuesIn(gpu_clusters()),
                         ::testing::PrintToStringParamName());

// Whether some seed gives another result once the waits for one stream are taken out.
bool goes_wrong_without(Stream stream, const SyncCase& sync, MemoryPath path, bool by_host = true) {
  SimulatedTraining training;
  training.train.steps = 3;
  const TrainSummary expected = training.run();
  training.sync = sync;
  training.on_ranks = GpuRanks{.path = path, .unawaited = stream, .host_still_waits = !by_host};
  for (uint64_t seed = 1; seed <= kSeeds; ++seed) {
    training.ranks = {3, 1, seed};
    TrainSummary actual;
    const std::string error = error_of([&] { actual = training.run(); });
    if (error != "no error") return error.find("diverged") != std::string::npos;
    if (!all_near(actual.grad_norm, expected.grad_norm, 1e-4)) return true;
  }
  return false;
}

TEST(TakingOutAWait, BeforeABucketIsSentIsCaught) {
  for (const MemoryPath path : {ipc, direct, staged}) {
    EXPECT_TRUE(goes_wrong_without(Stream::compute, {"ring"}, path)) << name_of(path);
  }
}

TEST(TakingOutAWait, BeforeAStagedMessageIsSentIsCaught) {
  EXPECT_TRUE(goes_wrong_without(Stream::to_host, {"ring"}, staged));
}

TEST(TakingOutAWait, BeforeASummedBufferIsReusedIsCaught) {
  for (const MemoryPath path : {ipc, direct}) {
    EXPECT_TRUE(goes_wrong_without(Stream::communication, {"ps"}, path)) << name_of(path);
  }
}

TEST(TakingOutAWait, BeforeAPinnedSlotIsReusedIsCaught) {
  EXPECT_TRUE(goes_wrong_without(Stream::to_device, {"ring"}, staged));
}

TEST(TakingOutAWait, BeforeTheOptimiserIsCaught) {
  EXPECT_TRUE(goes_wrong_without(Stream::communication, {"nccl"}, staged));
}

TEST(TakingOutAWait, OfAStreamBeforeOrAfterNcclIsCaught) {
  for (const Stream stream : {Stream::compute, Stream::communication})
    EXPECT_TRUE(goes_wrong_without(stream, {"nccl"}, staged, false));
}

TEST(TakingOutAWait, ThatAPathDoesNotUseChangesNothing) {
  EXPECT_FALSE(goes_wrong_without(Stream::to_host, {"ring"}, ipc));
}

TEST(Gpu, ExpertsTrainAsOnTheCpuWithEveryExchange) {
  SimulatedTraining training{.experts = SimulatedExperts{.slots = {5, 0, 1, 2, 0, 3, 4, 5}}};
  training.train.steps = 2;
  training.train.batch = {4, 3};
  const TrainSummary expected = training.run();
  uint64_t seed = 0;
  for (const ExchangeKind& kind : our_exchanges()) {
    for (const MemoryPath path : {ipc, direct, staged}) {
      SCOPED_TRACE(fmt::format("{} over {}", kind.name, name_of(path)));
      training.ranks = {2, 1, ++seed};
      training.on_ranks = GpuRanks{path};
      training.experts->exchange = kind.name;
      training.experts->ep_size = 2;
      training.experts->parts = static_cast<int>(1 + seed % 2);
      expect_same_training(training.run(), expected, 2);
    }
  }
}

// Of both ranks together, in the second step.
int64_t bytes_to_host_in_a_step(SimulatedTraining training, int64_t length) {
  training.train.batch = {2, length};
  const auto in_steps = [&](int64_t steps) {
    const int64_t before = standin::bytes_to_host();
    training.train.steps = steps;
    training.run();
    return standin::bytes_to_host() - before;
  };
  return in_steps(2) - in_steps(1);
}

TEST(Gpu, OnlyCountsOfTheRoutingReturnToTheHostHoweverManyTheTokens) {
  SimulatedTraining training{.ranks = {2, 1, 1}, .experts = SimulatedExperts{.ep_size = 2}};
  training.model.layers = 1;
  training.bucket_bytes = training.chunk_bytes = 1 << 20;
  training.experts->config.capacity_factor = 0.8;
  training.experts->config.bias_rate = 0.01;
  for (const MemoryPath path : {ipc, direct}) {
    training.on_ranks = GpuRanks{path};
    for (const char* exchange : {"direct", path == ipc ? "allgather" : "padded"}) {
      SCOPED_TRACE(fmt::format("{} over {}", exchange, name_of(path)));
      training.experts->exchange = exchange;
      const int64_t few = bytes_to_host_in_a_step(training, 2);
      EXPECT_EQ(few, training.experts->exchange == "padded" ? 408 : 376);
      EXPECT_EQ(bytes_to_host_in_a_step(training, 21), few);
    }
  }
  training.on_ranks = GpuRanks{staged};  // which shows that the count can grow
  EXPECT_GT(bytes_to_host_in_a_step(training, 21), bytes_to_host_in_a_step(training, 2));
}

TEST(Gpu, NcclTakesAwkwardRoutings) {
  for (const AwkwardRouting& each : awkward_routings()) {
    GpuRanks{staged}({static_cast<int>(each.routes.size()), 1, 1}, [&](Transport& t) {
      EXPECT_EQ(std::ssize(each.routing.run(t, exchange_named("nccl"))), each.routes[t.rank()])
          << each.name;
    });
  }
}

TEST(Gpu, NcclExchangesTokensUnderEverySync) {
  for (uint64_t seed = 1; seed <= kSeeds; ++seed) {
    const int ranks = static_cast<int>(1 + seed % 4);
    GpuRanks{staged}({ranks, 1, seed}, [&](Transport& t) {
      ExchangeCase::random(ranks, seed).run(t, exchange_named("nccl"));
    });
  }
  SimulatedTraining training{.experts = SimulatedExperts{}};
  training.train.batch = {4, 3};
  const TrainSummary expected = training.run();
  training.on_ranks = GpuRanks{staged};
  training.experts->exchange = "nccl";
  for (const char* sync : {"ps", "ring", "nccl"}) {
    for (const auto& [workers, members] : {std::pair{1, 1}, {2, 2}, {4, 2}}) {
      SCOPED_TRACE(fmt::format("{} on {} workers", sync, workers));
      training.sync = {sync};
      training.ranks = {workers, 1, uint64_t(workers)};
      training.experts->ep_size = members;
      expect_same_training(training.run(), expected, workers);
    }
  }
}

TEST(Gpu, Tf32StaysNearFp32ButIsNotFp32) {
  SimulatedTraining training;
  const TrainSummary exact = training.run();
  training.on_ranks = GpuRanks{.precision = Precision::tf32};
  const TrainSummary rounded = training.run();
  expect_same_training(rounded, exact, 1, 3e-3);
  EXPECT_FALSE(all_near(rounded.grad_norm, exact.grad_norm, 1e-5));
}

TEST(Gpu, ProfilerRangesNameTheOperationsAndStagingIsTimedApart) {
  std::vector<std::string> ranges;
  SimulatedTraining training{.sync = {"ps"}, .ranks = {2, 1, 1}};
  training.train.steps = 1;
  training.bucket_bytes = 1 << 20;
  training.on_ranks = GpuRanks{.path = staged, .ranges = &ranges};
  EXPECT_GT(training.run().staging_s, 0);
  EXPECT_THAT(ranges, ::testing::UnorderedElementsAre("forward 0", "backward 0", "push-pull 0"));
  training.on_ranks = GpuRanks{.path = ipc};
  EXPECT_EQ(training.run().staging_s, 0);
}

TEST(Gpu, ARequirementStopsOnlyThePathsThatFallShort) {
  const auto error = [](MemoryPath path, const Requirements& required) {
    return error_of(
        [&] { GpuRanks{path}({2}, [&](Transport& t) { check_requirements(t, required); }); });
  };
  EXPECT_EQ(error(ipc, {.rdma = true, .gpu_direct = true, .gpu_path = "ipc"}), "no error");
  EXPECT_EQ(error(direct, {.gpu_path = "direct"}), "no error");
  EXPECT_THAT(error(staged, {.gpu_path = "direct"}), HasSubstr("would be 'staged'"));
  EXPECT_THAT(error(staged, {.gpu_direct = true}), HasSubstr("2: --require gpu-direct"));
  EXPECT_THAT(error(direct, {.gpu_direct = true}), HasSubstr("over tcp/eth0"));
  EXPECT_THAT(error(direct, {.rdma = true}), HasSubstr("2: --require rdma"));
}

TEST(Gpu, GpuDirectNeedsTheCardInUseToRegisterDeviceMemoryWhateverTheKernelHas) {
  using Devices = std::vector<std::string>;
  const auto error = [](const std::optional<Devices>& registering, bool has_module) {
    const GpuRanks ranks{.path = direct, .lane = "rc_mlx5/mlx5_1:1", .registering = registering};
    const Requirements required{.gpu_direct = true, .kernel_has_gpu_direct = has_module};
    return error_of([&] { ranks({2}, [&](Transport& t) { check_requirements(t, required); }); });
  };
  EXPECT_EQ(error(Devices{"cuda_cpy", "mlx5_1"}, false), "no error");
  EXPECT_THAT(error(Devices{"cuda_cpy", "mlx5_10"}, true), HasSubstr("card mlx5_1 cannot reach"));
  EXPECT_EQ(error(std::nullopt, true), "no error");
  EXPECT_THAT(error(std::nullopt, false), HasSubstr("nvidia-peermem"));
}

std::vector<int> chosen_gpus(const Group& workers, const GpuWishes& wishes, int major = 9) {
  standin::configure({.gpus = 2, .major = major});
  std::vector<int> indices(6);
  on_simulated_ranks({.ranks = 6, .ranks_per_host = 3}, [&](Transport& t) {
    indices[t.rank()] = choose_gpu(t.context(), find_gpus(), workers, wishes).index;
  });
  return indices;
}

TEST(Gpu, OnEachHostWorkersTakeTheGpusBeforeServersDo) {
  const Group workers({1, 2, 3, 4});
  EXPECT_EQ(chosen_gpus(workers, {"auto", false, true}), (std::vector{0, 0, 1, 0, 1, 0}));
  EXPECT_EQ(chosen_gpus(workers, {"auto", true}), (std::vector{-1, 0, 1, 0, 1, -1}));
  EXPECT_THAT(error_of([] {
                chosen_gpus(Group::of_first(6), {"auto", false, true});
              }),
              HasSubstr("ranks 0 and 2 share one"));
  EXPECT_THAT(
      error_of([&] { chosen_gpus(workers, {.device = "cuda", .precision = Precision::bf16}, 7); }),
      HasSubstr("needs sm_80"));
}

TEST(Gpu, RunningOutOfMemoryNamesTheSizeAndWhatToLower) {
  standin::configure({.memory_bytes = 1 << 20});
  const auto device = make_cuda_device({.now_s = standin::settings().now_s});
  EXPECT_THAT(
      error_of([&] { device->allocate_floats(1 << 20); }),
      HasSubstr("4.00 MiB more is needed, and 1.00 MiB of 1.00 MiB is free; lower --batch"));
  standin::configure({});
}

}  // namespace
}  // namespace synclab::testing
