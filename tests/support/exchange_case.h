// Runs a routing through an exchange, and compares all that it does with a reference that knows the
// whole batch and no ranks.
#pragma once

#include <fmt/core.h>

#include <map>
#include <numeric>

#include "device/cpu/cpu_device.h"
#include "moe/dispatch/exchange.h"
#include "moe/routing/choices.h"
#include "runtime/exchanges.h"
#include "tests/support/simulated_training.h"

namespace synclab::testing {

inline std::vector<ExchangeKind> our_exchanges() {
  std::vector<ExchangeKind> ours(standard_exchanges().begin(), standard_exchanges().end());
  std::erase_if(ours, [](const ExchangeKind& kind) { return kind.is_library(); });
  return ours;
}

struct ExchangeCase {
  moe::MoeConfig config;
  std::vector<std::vector<int32_t>> choices;  // by rank
  std::vector<int> replicas;                  // experts that get a further slot, at the front
  int64_t width = 11;
  ElementType wire = ElementType::f32;

  // Some ranks have no tokens, some choices no expert, and low experts are hot.
  static ExchangeCase random(int ranks, uint64_t seed) {
    std::mt19937_64 engine(seed);
    const auto below = [&](int bound) { return static_cast<int>(engine() % bound); };
    ExchangeCase drawn{{.experts = 1 + below(2 * ranks + 4)}};
    moe::MoeConfig& config = drawn.config;
    config.top_k = 1 + below(std::min(config.experts, 4));
    config.capacity_factor = below(3) == 0 ? 0.8 : 0;
    drawn.width = std::array{1, 11, 16}[below(3)];
    drawn.wire = below(3) == 0 ? ElementType::bf16 : ElementType::f32;
    for (int count = below(3); count > 0; --count) drawn.replicas.push_back(below(config.experts));
    for (int rank = 0; rank < ranks; ++rank) {
      std::vector<int32_t>& chosen = drawn.choices.emplace_back();
      for (int choice = 0, count = below(5) * config.top_k; choice < count; ++choice) {
        const int expert = below(1 + below(config.experts));
        const bool is_taken =
            std::count(chosen.end() - choice % config.top_k, chosen.end(), expert) > 0;
        chosen.push_back(is_taken ? moe::kNone : expert);
      }
    }
    return drawn;
  }

  // Returns this rank's arrivals, padding included.
  std::vector<moe::Route> run(Transport& t, const ExchangeKind& kind) const {
    SCOPED_TRACE(fmt::format("{} on rank {}", kind.name, t.rank()));
    std::vector<int> slots = replicas;
    for (int expert = 0; expert < config.experts; ++expert) slots.push_back(expert);
    const moe::Placement placement(slots, config.experts, t.size());
    const int64_t most =
        std::ranges::max(choices, {}, &std::vector<int32_t>::size).size() / config.top_k;
    const moe::ExchangePlan paths(kind.algorithm, {t.nodes(), width, wire, placement.slots(),
                                                   config.top_k, most, config.capacity(most)});
    const Group group = Group::of_first(t.size());
    const auto arrays = moe::allocate_arrays(t, paths.shape(), paths.rows(t.rank()));
    const AllToAllContext site{t, nullptr, group, paths.shape().row_bytes(), {}};
    moe::DispatchPipeline pipeline(t, group, kind.is_library() ? kind.make_library(site) : nullptr);
    moe::Exchange exchange(pipeline, paths, arrays);
    const auto wait = [&](int64_t ticket) { pipeline.wait(ticket, [] { return "a test"; }); };

    const auto core = make_cpu_device(1);
    const auto make = [&](moe::Routes& routes, int rank) {
      moe::Choices theirs{config.top_k, choices[rank], {}};
      for (size_t i = 0; i < theirs.experts.size(); ++i) theirs.weights.push_back(float(1 + i % 3));
      routes.take(theirs);
      routes.make(rank, placement, config.capacity(most), config.drop);
      return routes.download_routes();
    };
    std::vector<moe::Route> all;
    for (int rank = 0; rank < t.size(); ++rank) {
      moe::Routes routes(*core);
      std::ranges::copy(make(routes, rank), std::back_inserter(all));
    }
    moe::Routes routes(pipeline.planner());
    const std::vector<moe::Route> mine = make(routes, t.rank());
    const Allocation returned = t.device().allocate_floats(std::ssize(mine));
    const Allocation given = t.device().allocate_floats(paths.rows(t.rank())[0] + 1);
    const int64_t tokens = std::ssize(choices[t.rank()]) / config.top_k;
    const Allocation x = t.device().allocate_floats(tokens * width);

    for (const int pass : {0, 1, 2}) {  // forward, backward, and forward again
      Floats values(x.count);
      for (int64_t i = 0; i < x.count; ++i)
        values[i] = element(t.rank(), i / width, i % width, pass);
      write(t.device(), x, values);
      wait(pass == 1 ? exchange.dispatch_again(x) : exchange.dispatch(routes.all(), x));
      expect_arrivals(exchange, all, placement.slots_of(t.rank()));
      write(t.device(), given, run_experts(t.device(), exchange, pass));
      wait(pass == 1 ? exchange.combine(x, given.floats(), returned.floats())
                     : exchange.combine(x));

      Floats expected(x.count);
      Floats tags;
      for (const moe::Route& route : mine) {
        tags.push_back(route.slot == moe::kNone ? 0 : tag(route));
        for (int64_t i = route.token * width; i < (route.token + 1) * width; ++i)
          expected[i] += route.slot == moe::kNone ? 0 : factor(route) * values[i];
      }
      EXPECT_EQ(read(t.device(), x), expected);
      if (pass == 1) {
        EXPECT_EQ(read(t.device(), returned), tags);
      }
    }
    return exchange.download_arrivals();
  }

 private:
  // Small whole numbers, so that all sums are exact in bf16.
  static float element(int64_t source, int64_t token, int64_t i, int pass) {
    return float(scramble(((source * 64 + token) * 64 + i) * 4 + pass) % 11) - 5;
  }
  static float factor(const moe::Route& route) { return route.weight * float(1 + route.slot % 2); }
  static float tag(const moe::Route& route) {
    return float((route.slot * 64 + route.source) * 64 + route.token);
  }

  static void expect_arrivals(const moe::Exchange& exchange, const std::vector<moe::Route>& all,
                              Range slots) {
    std::vector<std::pair<float, float>> expected;
    for (const moe::Route& route : all) {
      if (slots.overlap({route.slot, 1}).count == 1)
        expected.emplace_back(tag(route), route.weight);
    }
    std::sort(expected.begin(), expected.end());
    std::vector<std::pair<float, float>> actual;
    for (const moe::Route& route : exchange.download_arrivals()) {
      if (route.slot != moe::kNone) actual.emplace_back(tag(route), route.weight);
    }
    EXPECT_EQ(actual, expected);
  }

  // On the host. Returns a tag for each arrival.
  Floats run_experts(Device& device, const moe::Exchange& exchange, int pass) const {
    const Buffer rows = exchange.rows().slice({0, exchange.rows_in_use() * width});
    std::vector<std::byte> bytes(rows.bytes());
    device.download(rows, std::span(bytes));
    auto* wide = reinterpret_cast<float*>(bytes.data());
    auto* narrow = reinterpret_cast<kernels::Bf16*>(bytes.data());
    Floats tags;
    int wrong = 0;
    for (const moe::Route& route : exchange.download_arrivals()) {
      tags.push_back(tag(route));
      for (int64_t i = 0, at = route.row * width; i < width && route.slot != moe::kNone;
           ++i, ++at) {
        const float value = wire == ElementType::f32 ? wide[at] : narrow[at].decode();
        wrong += value == element(route.source, route.token, i, pass) ? 0 : 1;
        if (wire == ElementType::f32) wide[at] = value * factor(route);
        if (wire != ElementType::f32) narrow[at] = kernels::Bf16::encode(value * factor(route));
      }
    }
    EXPECT_EQ(wrong, 0);
    device.upload(std::span(bytes), rows);

    return tags;
  }
};

// Routings of kinds that have broken other systems, each with the routes that the ranks must get.
struct AwkwardRouting {
  const char* name;
  ExchangeCase routing;
  std::vector<int> routes;
};

inline std::vector<AwkwardRouting> awkward_routings() {
  const std::vector<int32_t> zeros(5, 0);
  std::vector<int32_t> four_tokens(24);
  for (int i = 0; i < 24; ++i) four_tokens[i] = i % 6;
  ExchangeCase thirty{{.experts = 30, .top_k = 1}, std::vector<std::vector<int32_t>>(8)};
  for (int expert = 0; expert < 30; ++expert) thirty.choices[expert % 8].push_back(expert);
  return {{"all tokens to one expert",
           {{.experts = 8, .top_k = 1}, {zeros, zeros, zeros, zeros}},
           {20, 0, 0, 0}},
          {"a rank with no tokens",
           {{.experts = 24, .top_k = 6}, {{}, four_tokens, four_tokens, four_tokens}},
           {72, 0, 0, 0}},
          {"a token with no expert",
           {{.experts = 2, .top_k = 2}, {{}, {0, moe::kNone, moe::kNone, moe::kNone}}},
           {1, 0}},
          {"thirty experts on eight ranks", thirty, {4, 4, 4, 4, 4, 4, 3, 3}},
          {"the capacity of the rank with most tokens",
           {{.experts = 2, .top_k = 1, .capacity_factor = 1},
            {{0, 0, 0, 0, 0, 0, 1, 1}, {0, 0, 0, 0, 0, 1}}},
           {4 + 4, 2 + 1}}};
}

}  // namespace synclab::testing
