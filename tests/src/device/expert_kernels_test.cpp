// The device conformance suite: the kernels of a mixture of experts.
#include <algorithm>
#include <numeric>

#include "moe/dispatch/row_map.h"
#include "moe/routing/choices.h"
#include "tests/src/device/device_suite.h"

namespace synclab::testing {
namespace {

using kernels::kNone;
using Integers = std::vector<int32_t>;

Integers in_order(int64_t count) {
  Integers numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

// Of equals, the lower index first.
Integers best_of(const Doubles& merits, int64_t count) {
  Integers order = in_order(std::ssize(merits));
  std::ranges::stable_sort(order, std::greater(), [&](int32_t i) { return merits[i]; });
  order.resize(count);
  return order;
}

// The router of one token, in float64 and from the definitions.
struct Token {
  Token(const kernels::Router& shape, const Doubles& logits) : r(shape) {
    double sum = 0;
    for (const double z : logits) sum += std::exp(z);
    log_sum = std::log(sum);
    for (const double z : logits)
      scores.push_back(r.is_sigmoid ? 1 / (1 + std::exp(-z)) : std::exp(z) / sum);
  }

  Integers choose(const Floats& bias) const {
    const int64_t size = r.experts / r.groups;
    Doubles merits = scores;
    for (int64_t e = 0; e < r.experts; ++e) merits[e] += bias[e];
    Doubles of_groups(r.groups);
    for (int64_t g = 0; g < r.groups; ++g) {
      const Doubles inside(merits.begin() + g * size, merits.begin() + (g + 1) * size);
      for (const int32_t i : best_of(inside, std::min<int64_t>(2, size))) of_groups[g] += inside[i];
    }
    const Integers open = best_of(of_groups, r.top_groups);
    for (int64_t e = 0; e < r.experts; ++e)
      merits[e] -= std::ranges::count(open, e / size) == 0 ? 99 : 0;
    return best_of(merits, r.top_k);
  }

  Doubles weights(const Integers& chosen) const {
    Doubles weights;
    for (const int32_t e : chosen) weights.push_back(e == kNone ? 0 : scores[e]);
    const double sum = r.normalises ? std::accumulate(weights.begin(), weights.end(), 1e-20) : 1;
    for (double& weight : weights) weight *= r.scale / sum;
    return weights;
  }

  double aux(const Doubles& shares) const {
    return r.aux_loss * double(r.experts) *
           std::inner_product(scores.begin(), scores.end(), shares.begin(), 0.0) /
           std::accumulate(scores.begin(), scores.end(), 0.0);
  }
  double z() const { return r.z_loss * log_sum * log_sum; }

  const kernels::Router& r;
  Doubles scores;
  double log_sum;
};

class RouterCase {
 public:
  template <class Out>
  RouterCase(kernels::Router shape, const float* logits, Out out)
      : r(shape),
        chosen(out(r.tokens() * r.top_k)),
        weights(out(chosen.count)),
        merits(out(r.tokens() * (r.experts + r.groups)).floats()) {
    r.logits = logits;
    r.scores = out(r.tokens() * r.experts).floats();
    r.log_sums = out(r.tokens()).floats();
    r.chosen = chosen.integers();
    r.weights = weights.floats();
    r.aux_slopes = out(r.sequences * r.experts).floats();
  }

  Integers choices(Device& device) const { return moe::download(device, r.chosen, chosen.count); }

  kernels::Router r;
  Buffer chosen;
  Buffer weights;
  float* merits;
};

// Each token's experts, or if forced some others. Adds up each sequence's `shares` of them.
Integers choose_all(const kernels::Router& shape, const std::function<Doubles(int64_t)>& logits_of,
                    const Floats& bias, bool is_forced, std::vector<Doubles>& shares) {
  Integers chosen;
  for (int64_t t = 0; t < shape.tokens(); ++t) {
    for (const int32_t e : Token(shape, logits_of(t)).choose(bias)) {
      const auto other =
          static_cast<int32_t>(chosen.size() % 4 == 1 ? kNone : shape.experts - 1 - e);
      chosen.push_back(is_forced ? other : e);
      if (chosen.back() != kNone)
        shares[t / shape.length][chosen.back()] += 1.0 / double(shape.length * shape.top_k);
    }
  }
  return chosen;
}

TEST_P(DeviceSuite, TheRouterMatchesFloat64AndItsDifferences) {
  constexpr float kLossWeight = 0.5;
  uint64_t seed = 0;
  for (const auto [experts, top_k, groups, top_groups] : {std::array{1, 1, 1, 1},
                                                          {2, 2, 1, 1},
                                                          {7, 3, 7, 4},
                                                          {16, 2, 4, 2},
                                                          {36, 9, 3, 1},
                                                          {131, 5, 1, 1}}) {
    for (const int variant : {0, 1, 2, 3, 4, 5}) {
      SCOPED_TRACE(::testing::Message() << experts << " experts, variant " << variant);
      const kernels::Router shape{.sequences = (variant + experts) % 3,
                                  .length = variant == 1 ? 1 : 3,
                                  .experts = experts,
                                  .top_k = top_k,
                                  .groups = groups,
                                  .top_groups = top_groups,
                                  .is_sigmoid = variant % 2 == 1,
                                  .normalises = variant / 2 != 1,
                                  .scale = 2.5,
                                  .aux_loss = 0.3,
                                  .z_loss = 0.1};
      const int64_t tokens = shape.tokens();
      const Floats logits = random_floats(tokens * experts, ++seed, 3);
      const Floats bias = random_floats(experts, ++seed, 0.05);
      const Floats d_weights = random_floats(tokens * top_k, ++seed);
      const auto logits_of = [&](int64_t t) {
        return Doubles(logits.begin() + t * experts, logits.begin() + (t + 1) * experts);
      };
      const bool is_forced = variant >= 4;
      std::vector<Doubles> shares(shape.sequences, Doubles(experts));
      Integers chosen = choose_all(shape, logits_of, bias, is_forced, shares);

      const RouterCase run(shape, in(logits), [&](int64_t count) { return out(count); });
      if (is_forced) device().upload(std::span(chosen), run.chosen);
      const Buffer aux = out(tokens);
      const Buffer z = out(tokens);
      const Buffer d_logits = out(tokens * experts);
      launch(kernels::ChooseExperts{run.r, is_forced ? nullptr : in(bias), run.merits});
      launch(kernels::CountChoices{run.r});
      launch(kernels::RouterLosses{run.r, aux.floats(), z.floats()});
      launch(kernels::RouterBackward{run.r, in(d_weights), d_logits.floats(), kLossWeight});

      Doubles want_weights;
      Doubles want_aux;
      Doubles want_z;
      Doubles want_d;
      for (int64_t t = 0; t < tokens; ++t) {
        const Integers mine(chosen.begin() + t * top_k, chosen.begin() + (t + 1) * top_k);
        const Token token(shape, logits_of(t));
        std::ranges::copy(token.weights(mine), std::back_inserter(want_weights));
        want_aux.push_back(token.aux(shares[t / shape.length]));
        want_z.push_back(token.z());
        const auto loss_at = [&](int e, double shift) {
          Doubles moved = logits_of(t);
          moved[e] += shift;
          const Token there(shape, moved);
          const Doubles w = there.weights(mine);
          return std::inner_product(w.begin(), w.end(), &d_weights[t * top_k], 0.0) +
                 kLossWeight * (there.aux(shares[t / shape.length]) + there.z());
        };
        for (int e = 0; e < experts; ++e)
          want_d.push_back((loss_at(e, 1e-5) - loss_at(e, -1e-5)) / 2e-5);
      }
      ASSERT_EQ(run.choices(device()), chosen);
      ASSERT_TRUE(holds(run.weights, want_weights));
      ASSERT_TRUE(holds(aux, want_aux));
      ASSERT_TRUE(holds(z, want_z));
      ASSERT_TRUE(holds(d_logits, want_d));
    }
  }
}

TEST_P(DeviceSuite, TheRouterBreaksTiesByIndexAndRoutesWhatHasDiverged) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  for (const float logit : {0.0F, std::nanf(""), kInfinity, -kInfinity}) {
    const RouterCase run(
        {.sequences = 1, .length = 2, .experts = 6, .top_k = 3, .groups = 3, .top_groups = 2},
        in(Floats(12, logit)), [&](int64_t count) { return out(count); });
    launch(kernels::ChooseExperts{run.r, in(Floats(6)), run.merits});
    EXPECT_EQ(run.choices(device()), (Integers{0, 1, 2, 0, 1, 2})) << logit;
  }
}

TEST_P(DeviceSuite, TheRouterRanksAGroupByItsTwoBestAndWeighsWithoutTheBias) {
  Floats logits{0.9F, 0.1F, 0.1F, 0.6F, 0.5F, 0.2F};
  for (float& s : logits) s = std::log(s / (1 - s));
  const RouterCase run({.sequences = 1,
                        .length = 1,
                        .experts = 6,
                        .top_k = 2,
                        .groups = 2,
                        .top_groups = 1,
                        .is_sigmoid = true,
                        .scale = 2.5},
                       in(logits), [&](int64_t count) { return out(count); });
  launch(kernels::ChooseExperts{run.r, in(Floats{0, 0, 0, 0, 0, 0.35F}), run.merits});
  EXPECT_EQ(run.choices(device()), (Integers{3, 5}));
  EXPECT_TRUE(holds(run.weights, {2.5 * 0.75, 2.5 * 0.25}));
}

TEST_P(DeviceSuite, TheCountingSortIsStableAndCanBeUndone) {
  std::mt19937_64 engine(1);
  for (const int64_t size : {0, 1, 7, 256, 257, 4099}) {
    for (const int64_t kinds : {0, 1, 5, 300}) {
      Integers keys(size);
      for (int32_t& key : keys) key = int32_t(engine() % (kinds + 1)) - 1;
      Integers order = in_order(size);
      std::erase_if(order, [&](int32_t i) { return keys[i] == kNone; });
      std::ranges::stable_sort(order, {}, [&](int32_t i) { return keys[i]; });
      const Floats values = random_floats(std::ssize(order), 1);
      Doubles unsorted(size);
      for (size_t place = 0; place < order.size(); ++place) unsorted[order[place]] = values[place];

      moe::Sorter sorter;
      const kernels::Sorting& s =
          sorter.sort(device(), Stream::compute, in(keys), size, kinds, true);
      const Buffer back = out(size);
      launch(kernels::Unsort{in(values), s.places, back.floats(), size});
      ASSERT_EQ(moe::download(device(), s.order, std::ssize(order)), order);
      ASSERT_TRUE(holds(back, unsorted, 0));
      for (int32_t key = 0; key < kinds; ++key)
        ASSERT_EQ(sorter.places_of(key).count, std::ranges::count(keys, key));
    }
  }
}

// Many weights are equal, and one is NaN, which counts as 0.
// By choice, as member 1 deals them. A weight that is NaN counts as 0.
Integers slots_by_sorting(const moe::Choices& choices, const moe::Placement& placement,
                          int64_t capacity, moe::Drop drop, int64_t& dropped) {
  Integers slots(choices.experts.size(), kNone);
  for (int expert = 0; expert < placement.experts(); ++expert) {
    Doubles merits;
    for (size_t i = 0; i < slots.size(); ++i) {
      const bool counts = drop == moe::Drop::lowest_weights && !std::isnan(choices.weights[i]);
      const double weight = counts ? choices.weights[i] : 0;
      merits.push_back(choices.experts[i] == expert ? weight : -1);
    }
    const int64_t routed = std::ranges::count(choices.experts, expert);
    Integers kept = best_of(merits, std::min(routed, capacity));
    dropped += routed - std::ssize(kept);
    std::ranges::sort(kept);
    const std::span<const int> copies = placement.copies_of(expert);
    for (size_t turn = 0; turn < kept.size(); ++turn)
      slots[kept[turn]] = copies[(1 + turn) % copies.size()];
  }
  return slots;
}

TEST_P(DeviceSuite, RoutesAreDroppedAndDealtAsAPlainSortWouldHaveIt) {
  const moe::Placement placement({2, 0, 1, 2, 3, 2, 0}, 4, 3);
  std::mt19937_64 engine(1);
  for (const int64_t tokens : {0, 1, 7, 131}) {
    for (const moe::Drop drop : {moe::Drop::lowest_weights, moe::Drop::last_tokens}) {
      for (const int64_t capacity : {int64_t{0}, int64_t{1}, tokens / 3, tokens}) {
        moe::Choices choices{2};
        for (int64_t i = 0; i < 2 * tokens; ++i) {
          choices.experts.push_back(engine() % 9 == 0 ? kNone
                                                      : int32_t(i % 2 * 2 + engine() % 3 / 2));
          choices.weights.push_back(i == 3 ? std::nanf("") : float(engine() % 12) / 7);
        }
        int64_t dropped = 0;
        const Integers slots = slots_by_sorting(choices, placement, capacity, drop, dropped);

        moe::Routes routes(device());
        routes.take(choices);
        routes.make(1, placement, capacity, drop);
        Integers made;
        for (const moe::Route& route : routes.download_routes()) {
          ASSERT_EQ(route.token, std::ssize(made) / 2);
          made.push_back(route.slot);
        }
        ASSERT_EQ(made, slots) << tokens << " tokens, capacity " << capacity;
        ASSERT_EQ(routes.dropped(), dropped);
      }
    }
  }
}

// Row r has r % 11 links, the last of those that it has room for.
TEST_P(DeviceSuite, RowsFollowTheirLinksThereAndBack) {
  constexpr int64_t kRoom = 10;
  for_shapes([&](int64_t rows, int64_t width) {
    if (rows > 16) return;
    const Floats x = random_floats(rows * width, 1);
    std::vector<kernels::RowLink> links(rows * kRoom, {.array = kNone});
    Doubles want_many;
    Doubles want_back(x.size());
    int32_t linked = 0;
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t j = 1; j <= row % (kRoom + 1); ++j) {
        links[(row + 1) * kRoom - j] = {0, linked++, float(j)};
        for (int64_t i = row * width; i < (row + 1) * width; ++i)
          want_back[i] += want_many.emplace_back(double(j) * x[i]);
      }
    }
    const Buffer many = out(linked * width);
    const Buffer back = out(rows * width);
    moe::RowMap map(device(), width);
    map.assign(links, kRoom);
    map.spread(Stream::compute, array(x), {&many, 1}, true);
    map.gather(Stream::compute, {&many, 1}, back);
    ASSERT_TRUE(holds(many, want_many));
    ASSERT_TRUE(holds(back, want_back));
  });
}

TEST_P(DeviceSuite, WeighedRowsHaveTheirGradients) {
  for_shapes([&](int64_t rows, int64_t width) {
    if (rows > 7) return;
    const Floats x = random_floats(rows * width, 1);
    const Floats dy = random_floats(rows * width, 2);
    std::vector<kernels::RowLink> links;
    Doubles want_dx;
    Doubles want_d_weights(rows);
    for (int32_t row = 0; row < rows; ++row) {
      links.push_back({row == 1 ? kNone : 0, row, float(row + 2)});
      for (int64_t i = row * width; i < (row + 1) * width; ++i) {
        want_dx.push_back(row == 1 ? 0 : double{dy[i]} * (row + 2));
        want_d_weights[row] += double{dy[i]} * x[i];
      }
    }
    moe::RowMap map(device(), width);
    map.assign(links, 1);
    const Buffer d = array(dy);
    const Buffer d_weights = out(rows);
    launch(kernels::WeighRowsBackward{in(x), map.links(), d.floats(), d_weights.floats(), rows,
                                      width});
    ASSERT_TRUE(holds(d, want_dx));
    ASSERT_TRUE(holds(d_weights, want_d_weights, 1e-5));
  });
}

}  // namespace
}  // namespace synclab::testing
