// Forced routings, dropping and balancing: all that needs no ranks.
#include "moe/routing/routing.h"

#include <gmock/gmock.h>

#include <numeric>
#include <set>

#include "device/cpu/cpu_device.h"
#include "moe/routing/balance.h"
#include "moe/routing/choices.h"
#include "tests/support/values.h"

namespace synclab::testing {
namespace {

using namespace moe;
using ::testing::ElementsAre;

TEST(Trace, MatchesLinesHoweverTheirLabelsAreSpelledAndKeepsMtpLayersApart) {
  const ScratchFolder folder;
  const Trace trace(folder.file("f", R"(
      {"rank": 0, "stage": "d\u00e9but", "block": "d\u00e9codeur", "topk": 1, "top_indices": [[0]]}
      {"rank": 1, "stage": "de\u0301but", "block": "de\u0301codeur", "topk": 1, "top_indices": [[1]]}
      {"rank": 2, "block": "mtp", "topk": 1, "top_indices": [[2]]})"),
                    0);
  ASSERT_EQ(trace.layers().size(), 2);
  std::vector<int32_t> experts(2);
  trace.choose(0, Random(1, RandomUse::routing), 0, experts);
  EXPECT_THAT(experts, ElementsAre(0, 1));
  trace.choose(1, Random(1, RandomUse::routing), 0, experts);
  EXPECT_THAT(experts, ElementsAre(2, 2));
}

// Rank r chooses expert r.
std::string trace_of(const std::vector<std::vector<int>>& layers_by_rank) {
  std::string text;
  for (size_t rank = 0; rank < layers_by_rank.size(); ++rank) {
    for (const int layer : layers_by_rank[rank]) {
      text += fmt::format(R"({{"rank": {0}, "layer": {1}, "topk": 1, "top_indices": [[{0}]]}})"
                          "\n",
                          rank, layer);
    }
  }
  return text;
}

TEST(Trace, NumbersLayersThroughThePipelineStages) {
  const ScratchFolder folder;
  const auto file = folder.file("f", trace_of({{1}, {1}, {0, 1}, {0, 1}}));  // layer 0 is dense
  const Trace trace(file, 0, 2);
  ASSERT_THAT(trace.layers(), ElementsAre(1, 2, 3));
  std::vector<int32_t> experts(3);
  trace.choose(0, Random(1, RandomUse::routing), 0, experts);
  EXPECT_THAT(experts, ElementsAre(0, 1, 0));
  trace.choose(2, Random(1, RandomUse::routing), 0, experts);
  EXPECT_THAT(experts, ElementsAre(2, 3, 2));

  EXPECT_THAT(error_of([&] { Trace(file, 0); }), ::testing::HasSubstr("give --routing-stages"));
  EXPECT_THAT(error_of([&] { Trace(file, 0, 3); }), ::testing::HasSubstr("do not divide"));
  EXPECT_THAT(Trace(folder.file("g", trace_of({{0}, {1}})), 0).layers(), ElementsAre(0, 1));
}

TEST(Capacity, IsRoundedUpOnce) {
  EXPECT_EQ((MoeConfig{.experts = 4, .top_k = 2, .capacity_factor = 1}.capacity(9)), 5);
  EXPECT_EQ((MoeConfig{.experts = 11, .top_k = 1, .capacity_factor = 1.1}.capacity(100)), 10);
  EXPECT_EQ((MoeConfig{.experts = 4, .top_k = 2, .capacity_factor = 1e300}.capacity(9)), 9);
}

TEST(Routes, DropTheLowestWeightsOrTheLastTokensAndKeepTheEarlierOfEquals) {
  const auto kept = [](Drop drop) {
    const auto core = make_cpu_device(1);
    Routes routes(*core);
    routes.take({1, {0, 0, 1, 0, 0}, {0.1F, 0.5F, 0.1F, 0.9F, 0.5F}});
    routes.make(0, Placement(2, 1), 2, drop);
    EXPECT_EQ(routes.by_expert()[0].routed, 4);
    EXPECT_EQ(routes.by_expert()[0].dropped, 2);
    std::vector<int> tokens;
    for (const moe::Route& route : routes.download_routes()) {
      if (route.slot != kNone) tokens.push_back(route.token);
    }
    return tokens;
  };
  EXPECT_THAT(kept(Drop::lowest_weights), ElementsAre(1, 2, 3));
  EXPECT_THAT(kept(Drop::last_tokens), ElementsAre(0, 1, 2));
}

// Each expert's tokens. Every token must have distinct experts, in no more groups than it may.
Doubles loads_of(const Routing& routing, const MoeConfig& config, int64_t tokens) {
  Choices choices;
  choices.resize(tokens, config.top_k);
  const Random random(1, RandomUse::routing);
  routing.choose(0, random, 0, choices.experts);
  std::vector<int32_t> later(config.top_k);
  routing.choose(0, random, tokens - 1, later);
  EXPECT_TRUE(std::ranges::equal(later, choices.of(tokens - 1)));

  Doubles loads(config.experts);
  for (int64_t token = 0; token < tokens; ++token) {
    std::set<int> experts;
    std::set<int> groups;
    for (const int32_t expert : choices.of(token)) {
      ++loads.at(expert);
      experts.insert(expert);
      groups.insert(expert / (config.experts / config.groups));
    }
    if (std::ssize(experts) != config.top_k || std::ssize(groups) > config.top_groups) {
      ADD_FAILURE() << "token " << token;
      break;
    }
  }
  return loads;
}

TEST(Routing, DrawsEachExpertAsOftenAsItsLoadSays) {
  constexpr int64_t kTokens = 20'000;
  const Doubles given{9, 1, 4, 0, 6, 6, 2, 3, 5, 8, 1, 5};
  for (const int groups : {1, 3}) {
    const MoeConfig config{
        .experts = 12, .top_k = 4, .groups = groups, .top_groups = groups == 1 ? 1 : 2};
    const Doubles loads = groups == 1 ? given : Doubles{5, 1, 4, 0, 6, 6, 2, 3, 5, 8, 1, 9};
    const Doubles drawn = loads_of(*make_drawn_routing(config, {{0, loads}}), config, kTokens);
    for (size_t e = 0; e < loads.size(); ++e) {
      const double expected = kTokens * 4 * loads[e] / 50;
      EXPECT_NEAR(drawn[e], expected, 4 * std::sqrt(expected)) << "expert " << e;
    }
  }
}

TEST(Routing, GivesASteepZipfsFirstExpertsEveryToken) {
  const MoeConfig config{.experts = 8, .top_k = 2};
  EXPECT_THAT(loads_of(*make_zipf_routing(config, 5000), config, 10)[0], 10);
  EXPECT_THAT(loads_of(*make_zipf_routing(config, 60), config, 10),
              ElementsAre(10, 10, 0, 0, 0, 0, 0, 0));
}

TEST(Routing, BalancedIsExactlyEven) {
  for (const auto [experts, top_k, groups, top_groups] : {std::array{8, 2, 1, 1},
                                                          {30, 7, 1, 1},
                                                          {5, 5, 1, 1},
                                                          {256, 8, 8, 4},
                                                          {12, 3, 4, 2},
                                                          {12, 1, 3, 2}}) {
    const MoeConfig config{
        .experts = experts, .top_k = top_k, .groups = groups, .top_groups = top_groups};
    EXPECT_EQ(loads_of(*make_balanced_routing(config), config, 2 * experts),
              Doubles(experts, 2 * top_k));
    EXPECT_EQ(std::ssize(loads_of(*make_zipf_routing(config, 1), config, 100)), experts);
  }
}

// Returns the busiest rank's load, worked out from the slots alone.
double check_placement(const Doubles& loads, const BalanceOptions& options) {
  const Balanced result = balance(loads, options);
  const auto experts = static_cast<int>(loads.size());
  const Placement placement(result.slots, experts, options.ranks);
  EXPECT_EQ(placement.slots(), options.slots);
  const int per_node = options.ranks / options.nodes;
  Doubles by_rank(options.ranks);
  for (int expert = 0; expert < experts; ++expert) {
    const auto copies = placement.copies_of(expert);
    if (copies.empty()) return std::nan("");
    const int first_of_group = expert - expert % (experts / options.groups);
    std::set<int> ranks;
    for (const int slot : copies) {
      by_rank[placement.member_of(slot)] += loads[expert] / static_cast<double>(copies.size());
      ranks.insert(placement.member_of(slot));
      EXPECT_EQ(placement.member_of(slot) / per_node, placement.home_of(first_of_group) / per_node);
    }
    EXPECT_EQ(ranks.size(), std::min<size_t>(copies.size(), per_node)) << "expert " << expert;
  }
  EXPECT_TRUE(all_near(result.rank_loads, by_rank, 1e-9));
  return std::ranges::max(by_rank);
}

// The example and its figures are those of DeepSeek's EPLB.
TEST(Balance, DoesAtLeastAsWellAsEplbOnItsExample) {
  const BalanceOptions options{.ranks = 8, .slots = 16, .nodes = 2, .groups = 4};
  EXPECT_LE(check_placement({90, 132, 40, 61, 104, 165, 39, 4, 73, 56, 183, 86}, options), 156);
  EXPECT_LE(check_placement({20, 107, 104, 64, 19, 197, 187, 157, 172, 86, 16, 27}, options),
            179.5);
}

TEST(Balance, ComesWithinAPercentOfTheMeanOnSkewedLoads) {
  std::mt19937_64 engine(1);
  for (int trial = 0; trial < 30; ++trial) {
    Doubles loads(64);
    for (double& load : loads) load = std::lognormal_distribution(9.0, 0.9)(engine);
    EXPECT_LT(check_placement(loads, {8, 72}),
              1.01 * std::accumulate(loads.begin(), loads.end(), 0.0) / 8);
  }
}

TEST(Balance, SpreadsTheCopiesOfAnExpertOverTheRanks) {
  std::mt19937_64 engine(2);
  const auto below = [&](int bound) { return static_cast<int>(engine() % bound); };
  for (int trial = 0; trial < 500; ++trial) {
    BalanceOptions options{.nodes = 1 + below(2)};
    options.ranks = options.nodes * (1 + below(5));
    options.groups = options.nodes * (1 + below(3));
    Doubles loads(options.groups * (1 + below(4)));
    options.slots = static_cast<int>(round_up(std::ssize(loads) + below(12), options.ranks));
    for (double& load : loads) load = std::pow(below(10), below(4)) * below(3);
    SCOPED_TRACE(::testing::Message() << "trial " << trial);
    ASSERT_GE(check_placement(loads, options), 0);
  }
}

}  // namespace
}  // namespace synclab::testing
