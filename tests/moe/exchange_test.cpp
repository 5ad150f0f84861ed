#include <gmock/gmock.h>

#include "core/random.h"
#include "device/cpu/cpu_device.h"
#include "experiments/commands/exchange/token_check.h"
#include "tests/support/exchange_case.h"
#include "tests/support/lone_model.h"

namespace synclab::testing {
namespace {

using ::testing::HasSubstr;

// So this runs on simulated ranks, on GPUs' three paths, and under mpirun on UCX and MPI.
TEST_P(TransportSuite, EveryTokenExchangeAgreesWithOneRankOnRandomRoutings) {
  GetParam().run([seed = std::make_shared<std::map<int, uint64_t>>()](Transport& t) {
    // Each run of a cluster gets another routing. Only its first rank can tell that one has begun.
    const uint64_t mine = t.rank() == 0 ? ++(*seed)[t.size()] : 0;
    const uint64_t number = gather_values(t.context(), mine, "a test")[0] + 100 * t.nodes().back();
    const ExchangeCase routing = ExchangeCase::random(t.size(), number);
    for (const ExchangeKind& kind : our_exchanges()) routing.run(t, kind);
  });
}

class EveryExchange : public ::testing::TestWithParam<ExchangeKind> {
 protected:
  // By rank, how many routes arrived and how much padding. With nodes of 1, 2 and all ranks.
  static std::pair<std::vector<int>, std::vector<int>> run(const ExchangeCase& routing,
                                                           uint64_t seed = 1) {
    const auto ranks = static_cast<int>(routing.choices.size());
    std::vector<int> routes(ranks);
    std::vector<int> padding(ranks);
    for (const int per_host : {1, 2, ranks}) {
      on_simulated_ranks({ranks, per_host, seed}, [&](Transport& t) {
        const std::vector<moe::Route> arrivals = routing.run(t, GetParam());
        padding[t.rank()] =
            static_cast<int>(std::ranges::count(arrivals, moe::kNone, &moe::Route::slot));
        routes[t.rank()] = static_cast<int>(arrivals.size()) - padding[t.rank()];
      });
    }
    return {routes, padding};
  }
};

TEST_P(EveryExchange, AgreesWithOneRankUnderManySeeds) {
  for (uint64_t seed = 1; seed <= 40; ++seed) {
    SCOPED_TRACE(fmt::format("seed {}", seed));
    run(ExchangeCase::random(static_cast<int>(1 + seed % 7), seed), seed);
  }
}

TEST_P(EveryExchange, TakesAwkwardRoutings) {
  for (const AwkwardRouting& each : awkward_routings()) {
    EXPECT_EQ(run(each.routing).first, each.routes) << each.name;
  }
}

TEST_P(EveryExchange, PadsToTheCapacityOrNotAtAll) {
  EXPECT_EQ(run(awkward_routings().back().routing).second,
            (std::vector{0, GetParam().name == "padded" ? 5 : 0}));
}

TEST_P(EveryExchange, TrainsAsOneRankDoes) {
  SimulatedTraining training{.experts = SimulatedExperts{}};
  const TrainSummary expected = training.run();
  ASSERT_LT(expected.loss.back(), expected.loss.front());
  training.experts->exchange = GetParam().name;
  for (const char* sync : {"ps", "ring"}) {
    for (const auto& [workers, members] : {std::pair{1, 1}, {2, 2}, {4, 2}, {4, 4}}) {
      SCOPED_TRACE(fmt::format("{} on {} workers in groups of {}", sync, workers, members));
      training.sync = {sync};
      training.ranks = {workers, 2, uint64_t(workers + members)};
      training.experts->ep_size = members;
      expect_same_training(training.run(), expected, workers);
    }
  }
}

// Expert 5 has three copies, of which two share a rank. Many micro-batches are empty.
TEST_P(EveryExchange, SoItDoesWithReplicasPartsMicroBatchesAndABias) {
  SimulatedTraining training{.experts = SimulatedExperts{}};
  training.train.steps = 4;
  training.experts->config.bias_rate = 0.01;
  const TrainSummary expected = training.run();
  training.train.micro_batches = 2;
  training.experts->exchange = GetParam().name;
  training.experts->parts = 3;
  training.experts->slots = {5, 0, 5, 1, 2, 0, 3, 4, 5};
  for (const auto& [workers, members] : {std::pair{1, 1}, {3, 3}, {8, 4}, {12, 12}}) {
    SCOPED_TRACE(fmt::format("{} workers in groups of {}", workers, members));
    training.ranks = {workers, 3, uint64_t(workers)};
    training.experts->ep_size = members;
    expect_same_training(training.run(), expected, workers);
  }
}

INSTANTIATE_TEST_SUITE_P(Ours, EveryExchange, ::testing::ValuesIn(our_exchanges()),
                         [](const auto& each) {
                           std::string name(each.param.name);
                           std::erase(name, '-');
                           return name;
                         });

// Routes part, meet again at member 0, and go on from there. With two hops they only part.
template <moe::Payload... kCargoes>
moe::Scheme detour(const moe::ExchangeShape& shape) {
  moe::Scheme hops{moe::Hop{.cargo = kCargoes}...};
  hops[0].next = [n = shape.members()](int holder, int owner) { return (holder + owner / 2) % n; };
  if (hops.size() == 3) hops[1].next = [](int /*holder*/, int /*owner*/) { return 0; };
  return hops;
}

TEST(ASchemeOfSeveralHops, MayMixAnyCargoes) {
  using enum moe::Payload;
  for (const ExchangeKind& kind :
       {ExchangeKind{"all, then all", "", detour<all_tokens, all_tokens>},
        ExchangeKind{"routes, then tokens", "", detour<each_route, each_token>},
        ExchangeKind{"routes, then all", "", detour<each_route, all_tokens>},
        ExchangeKind{"tokens, three times", "", detour<each_token, each_token, each_token>}}) {
    for (uint64_t seed = 1; seed <= 12; ++seed) {
      SCOPED_TRACE(fmt::format("seed {}", seed));
      const ExchangeCase routing = ExchangeCase::random(4, seed);
      on_simulated_ranks({4, 2, seed}, [&](Transport& t) { routing.run(t, kind); });
    }
  }
}

// On two members with a slot each.
moe::ExchangePlan paths_of(moe::Algorithm algorithm) {
  return {algorithm, {{0, 1}, 8, ElementType::f32, 2, 1, 3, 3}};
}

template <int kMember>
moe::Scheme all_to(const moe::ExchangeShape& /*shape*/) {
  return {{.next = [](int /*holder*/, int /*owner*/) { return kMember; }}};
}

template <moe::Payload kCargo, moe::AllToAllKind kCarrier, bool kReserves = false>
moe::Scheme one_hop(const moe::ExchangeShape& /*shape*/) {
  return {{.cargo = kCargo, .carrier = kCarrier, .reserves = kReserves}};
}

TEST(AWrongScheme, FailsWithItsCause) {
  using enum moe::Payload;
  using enum moe::AllToAllKind;
  const auto problem = [](moe::Algorithm wrong) { return error_of([&] { paths_of(wrong); }); };
  EXPECT_THAT(problem([](const auto&) { return moe::Scheme(); }), HasSubstr("has no hops"));
  EXPECT_THAT(problem([](const auto&) { return moe::Scheme{{.next = nullptr}}; }),
              HasSubstr("empty `next`"));
  EXPECT_THAT(problem(all_to<-1>), HasSubstr("next(0, 0) = -1, but the members are 0 to 1"));
  EXPECT_THAT(problem(all_to<2>), HasSubstr("next(0, 0) = 2, but the members are 0 to 1"));
  EXPECT_THAT(problem(all_to<0>), HasSubstr("next(0, 1) = 0, but the last hop must end at"));
  EXPECT_THAT(problem(one_hop<each_token, at_once, true>), HasSubstr("a single hop of each_route"));
  EXPECT_THAT(problem(one_hop<each_route, library, true>), HasSubstr("each message's size"));
}

TEST(AWrongScheme, FailsWithoutItsLibrary) {
  on_simulated_ranks({}, [](Transport& t) {
    moe::DispatchPipeline pipeline(t, Group::of_first(1), nullptr);
    EXPECT_THAT(error_of([&] { pipeline.rows(moe::AllToAllKind::library); }),
                HasSubstr("no library"));
  });
}

TEST(AWrongScheme, FailsWhereRanksDisagree) {
  on_simulated_ranks({2}, [](Transport& t) {
    const moe::ExchangePlan paths =
        paths_of(exchange_named(t.rank() == 0 ? "direct" : "pairwise").algorithm);
    EXPECT_THAT(error_of([&] { moe::require_same_paths(t.context(), paths.checksum()); }),
                HasSubstr("ranks disagree on the exchange's hops"));
  });
}

TEST(ExpertParallelism, CombinesWithEverySyncAndWithClipping) {
  for (const double clip : {0.0, 0.3}) {
    SimulatedTraining training{.experts = SimulatedExperts{}};
    training.train.steps = 3;
    training.train.optimizer.clip = clip;
    const TrainSummary expected = training.run();
    ASSERT_GT(expected.grad_norm[0], 0.3);
    for (const SyncCase& sync : all_sync_cases()) {
      if (sync.ps.priority) continue;
      SCOPED_TRACE(fmt::format("{}, clipping at {}", sync.name(), clip));
      training.sync = sync;
      training.experts->ep_size = clip > 0 ? 2 : 3;
      training.ranks = {6, 4, sync.name().size()};
      expect_same_training(training.run(), expected, 6);
    }
  }
}

TEST(ExpertParallelism, StaysNearFp32InBf16) {
  SimulatedTraining training{.ranks = {4, 2},
                             .experts = SimulatedExperts{.exchange = "hierarchical", .ep_size = 4}};
  training.experts->forced = moe::make_zipf_routing(training.experts->config, 1);
  const TrainSummary exact = training.run();
  training.sync.wire = ElementType::bf16;
  expect_same_training(training.run(), exact, 4, 2e-2);
}

// Gradients, not losses: Adam would hide a factor of 2.
TEST(ExpertParallelism, GivesEachExpertTheGradientOfOneRankAndIdleOnesZero) {
  const auto gradients_on = [](int members) {
    const moe::MoeConfig config{.experts = 4, .top_k = 1, .expert_width = 5, .normalise = false};
    const TransformerConfig model = SimulatedTraining().model;
    std::map<std::string, Floats> by_tensor;
    on_simulated_ranks({members}, [&](Transport& t) {
      moe::Setup setup{config,
                       model,
                       Group::of_first(members),
                       {2, {4, members}},
                       moe::make_drawn_routing(config, {{0, {1, 0, 0, 0}}})};
      setup.tokens = 14;
      setup.make_plans(exchange_named("direct").algorithm, ElementType::f32, t.nodes());
      Recorder recorder(t, nullptr);
      moe::Runtime runtime(t, recorder, setup);
      const auto transformer = moe::make_transformer(setup, &runtime);
      LoneModel lone(t.device(), *transformer, {2, 7}, 1);
      write(t.device(), lone.gradients, Floats(lone.gradients.count, 9));
      Batch batch;
      generate_data(model.vocabulary, 1, 7)->fill(batch, 0, Range{0, 2}.part(t.rank(), members));
      lone.forward(batch);
      lone.backward();
      for (const int number : lone.released) {
        const Tensor& tensor = transformer->layout().tensors()[number];
        if (tensor.name.find(".experts.") == std::string::npos) continue;
        Floats& values = by_tensor[tensor.name] =
            read(t.device(), lone.gradients.slice(tensor.range));
        for (float& value : values)
          value *= 1e4F / static_cast<float>(members);  // each took its own mean
      }
    });
    return by_tensor;
  };
  const auto alone = gradients_on(1);
  const auto shared = gradients_on(2);
  ASSERT_EQ(alone.size(), 2 * 4 * 2);
  for (const auto& [name, values] : alone) {
    EXPECT_TRUE(all_near(shared.at(name), values, 1e-5)) << name;
    const bool is_idle = name.find(".experts.0.") == std::string::npos;
    EXPECT_TRUE(is_idle ? values == Floats(values.size()) : std::ranges::max(values) > 0.1) << name;
  }
}

// Only the pages that are touched cost memory.
TEST(RowMap, ReachesARowThatBeginsAtTwoToThe31) {
  constexpr int64_t kWidth = 4096;
  constexpr int32_t kRow = 524'288;
  const auto device = make_cpu_device(1);
  const Allocation memory = device->allocate((kRow + 1) * kWidth, ElementType::bf16);
  const Buffer& far = memory;
  const Allocation row = device->allocate_floats(kWidth);
  write(*device, row, Floats(kWidth, 3));
  moe::RowMap map(*device, kWidth);
  map.assign({{0, kRow, 2}}, 1);
  map.spread(Stream::compute, row, {&far, 1}, true);
  EXPECT_EQ(far.as<kernels::Bf16>()[int64_t{1} << 31].decode(), 6);
  map.gather(Stream::compute, {&far, 1}, row);
  EXPECT_EQ(read(*device, row), Floats(kWidth, 6));
}

// Above 8 MiB, on and off the grid that stores past the caches need.
TEST(RowMap, SpreadsLargeResultsRightAndSumsManyRows) {
  constexpr int64_t kRows = 100;
  const auto device = make_cpu_device(2);
  for (const ElementType type : {ElementType::f32, ElementType::bf16}) {
    for (const int64_t width : {4096, 4099}) {
      Floats values = random_floats(kRows * width, 1, 50);
      for (float& value : values) value = std::round(value);
      const Allocation one = device->allocate_floats(kRows * width);
      const Allocation memory = device->allocate(12 * kRows * width, type);
      const std::array<Buffer, 1> many{memory};
      write(*device, one, values);
      moe::RowMap map(*device, width);
      std::vector<kernels::RowLink> links(12 * kRows);
      for (int32_t row = 0; row < 12 * kRows; ++row)
        links[row % kRows * 12 + row / kRows] = {0, row, row / kRows % 3 == 0 ? 2.0F : 1.0F};
      map.assign(links, 12);
      map.spread(Stream::compute, one, many, true);
      map.gather(Stream::compute, many, one);
      for (float& value : values) value *= 16;
      EXPECT_TRUE(read(*device, one) == values) << width;
    }
  }
}

TEST(TokenCheck, CountsTokensThatAreStaleMisplacedOrShortOfARoute) {
  on_simulated_ranks({}, [](Transport& t) {
    const moe::Placement placement(4, 1);
    const moe::ExchangePlan paths(exchange_named("direct").algorithm,
                                  {{0}, 32, ElementType::bf16, 4, 2, 3, 3});
    moe::DispatchPipeline pipeline(t, Group::of_first(1), nullptr);
    moe::Exchange exchange(pipeline, paths, moe::allocate_arrays(t, paths.shape(), paths.rows(0)));
    moe::Routes made(t.device());
    made.take({2, {0, 1, 2, 3, 0, 1}, Floats(6, 1)});
    made.make(0, placement, 3, {});
    const std::vector<moe::Route> routes = made.download_routes();
    const Allocation x = t.device().allocate_floats(3 * 32);
    TokenCheck check(t.device(), paths.shape(), 0, 1);
    const auto wrong_after = [&](std::span<const moe::Route> sent) {
      check.fill(x, 7);
      pipeline.wait(exchange.dispatch({sent.data(), std::ssize(sent)}, x), {});
      check.run_experts(exchange, placement);
      pipeline.wait(exchange.combine(x), {});
      return check.count_wrong(x, 7, routes, placement);
    };
    std::vector<moe::Route> misrouted = routes;
    misrouted[0].slot = 2;
    EXPECT_EQ(wrong_after(misrouted), 1);
    EXPECT_EQ(wrong_after(std::span(routes).first(5)), 1);
    EXPECT_EQ(wrong_after(routes), 0);
    EXPECT_EQ(check.count_wrong(x, 8, routes, placement), 3);
    std::swap_ranges(x.floats(), x.floats() + 32, x.floats() + 64);
    EXPECT_EQ(check.count_wrong(x, 7, routes, placement), 2);
  });
}

}  // namespace
}  // namespace synclab::testing
