#include "moe/routing/routing.h"

#include <algorithm>
#include <numeric>

namespace synclab::moe {
namespace {

// Draws distinct items, each with a chance in proportion to its weight, or 1 if that would be more.
//
// Drawing one after another would flatten the weights. This is systematic sampling: the chances
// are laid end to end, which makes a line as long as there are picks, and the items at u, u + 1,
// u + 2, ... are taken. The line is kept in many random orders, so that any items can meet.
class Sampler {
 public:
  Sampler(std::span<const double> weights, int picks, const Random& random)
      : items_(static_cast<int>(weights.size())),
        picks_(picks),
        orders_(std::clamp((1 << 16) / items_, 16, 256)) {
    const std::vector<int64_t> chances = chances_of(weights);
    std::vector<int32_t> order(items_);
    std::iota(order.begin(), order.end(), 0);
    for (int64_t line = 0; line < orders_; ++line) {
      int64_t end = 0;
      for (int i = 0; i < items_; ++i) {
        std::swap(order[i], order[i + random.below(line * items_ + i, items_ - i)]);
        order_.push_back(order[i]);
        ends_.push_back(end += chances[order[i]]);
      }
    }
  }

  int32_t* draw(uint64_t bits, int first_item, int32_t* out) const {
    const auto line = ends_.begin() + static_cast<int64_t>((bits >> 32) % orders_) * items_;
    auto found = line;
    for (int64_t point = bits % kOne; point < picks_ * kOne; point += kOne) {
      found = std::upper_bound(found, line + items_, point);
      *out++ = first_item + order_[found - ends_.begin()];
    }
    return out;
  }

 private:
  // Chances are whole numbers, so that they add up exactly and none is hit twice.
  static constexpr int64_t kOne = int64_t{1} << 32;

  // From the heaviest down, each takes its share of what is left.
  std::vector<int64_t> chances_of(std::span<const double> weights) const {
    std::vector<int> by_weight(items_);
    std::iota(by_weight.begin(), by_weight.end(), 0);
    std::ranges::stable_sort(by_weight, std::greater(), [&](int item) { return weights[item]; });
    std::vector<double> rest(items_ + 1);
    for (int i = items_ - 1; i >= 0; --i) rest[i] = rest[i + 1] + weights[by_weight[i]];

    std::vector<int64_t> chances(items_);
    int64_t left = picks_ * kOne;
    for (int i = 0; i < items_; ++i) {
      const double share = rest[i] > 0 ? weights[by_weight[i]] / rest[i] : 1.0 / (items_ - i);
      const int64_t least = std::max<int64_t>(0, left - (items_ - i - 1) * kOne);
      const int64_t wanted = std::llround(share * static_cast<double>(left));
      left -= chances[by_weight[i]] = std::clamp(wanted, least, kOne);
    }
    return chances;
  }

  int items_;
  int picks_;
  int64_t orders_;
  std::vector<int32_t> order_;
  std::vector<int64_t> ends_;
};

// A token's k experts lie in this many groups, as evenly as they divide.
struct Grouping {
  explicit Grouping(const MoeConfig& config)
      : top_k(config.top_k),
        groups(config.limits_groups() ? config.groups : 1),
        used(config.limits_groups() ? std::min(config.top_groups, top_k) : 1),
        size(config.experts / groups) {}

  int picks_in(int chosen_group) const {
    return static_cast<int>(Range{0, top_k}.part(chosen_group, used).count);
  }

  int top_k;
  int groups;
  int used;
  int size;
};

// First the groups, by their loads, and then experts in each.
class DrawnRouting final : public Routing {
 public:
  DrawnRouting(const MoeConfig& config, const std::vector<LayerLoads>& layers) : grouping_(config) {
    const Grouping& g = grouping_;
    const Random random(0, RandomUse::routing);
    for (const auto& [layer, loads] : layers) {
      std::vector<double> group_loads;
      std::vector<Sampler> inside;
      for (int group = 0; group < g.groups; ++group) {
        const auto mine = std::span(loads).subspan(int64_t{group} * g.size, g.size);
        group_loads.push_back(std::accumulate(mine.begin(), mine.end(), 0.0));
        for (const int chosen : {g.used - 1, 0}) {
          inside.emplace_back(mine, g.picks_in(chosen), random.branch(group));
        }
      }
      patterns_.push_back({layer, Sampler(group_loads, g.used, random), std::move(inside)});
    }
  }

  std::vector<int> layers() const override {
    std::vector<int> layers(patterns_.size());
    std::ranges::transform(patterns_, layers.begin(), &Pattern::layer);
    return layers;
  }

  void choose(int pattern, const Random& random, int64_t first_token,
              std::span<int32_t> experts) const override {
    const Grouping& g = grouping_;
    const auto& [layer, of_groups, inside] = patterns_[pattern];
    std::array<int32_t, kMostChoices> groups{};
    int32_t* out = experts.data();
    for (int64_t token = first_token; out != experts.data() + experts.size(); ++token) {
      const uint64_t first_draw = token * (g.used + 1);
      of_groups.draw(random.bits(first_draw), 0, groups.data());
      for (int i = 0; i < g.used; ++i) {
        const Sampler& sampler = inside[2 * groups[i] + (i < g.top_k % g.used ? 1 : 0)];
        out = sampler.draw(random.bits(first_draw + 1 + i), groups[i] * g.size, out);
      }
    }
  }

 private:
  struct Pattern {
    int layer;
    Sampler groups;
    std::vector<Sampler> inside;  // for each group, of the fewer picks and of the more
  };

  Grouping grouping_;
  std::vector<Pattern> patterns_;
};

// 0..count in an order in which any `picks` in a row lie far apart, as random ones would.
std::vector<int32_t> far_apart(int count, int picks) {
  std::vector<int32_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int32_t item) { return item % ceil_div(count, picks); });
  return order;
}

// Groups take turns, and in each group its experts do. It repeats after a token for each expert.
class BalancedRouting final : public Routing {
 public:
  explicit BalancedRouting(const MoeConfig& config) : top_k_(config.top_k) {
    const Grouping g(config);
    const std::vector<int32_t> groups = far_apart(g.groups, g.used);
    const std::vector<int32_t> inside = far_apart(g.size, g.picks_in(0));
    std::vector<int64_t> turns(g.groups);
    for (int64_t token = 0; token < config.experts; ++token) {
      std::vector<int32_t> chosen(g.used);
      for (int i = 0; i < g.used; ++i) chosen[i] = groups[(token * g.used + i) % g.groups];
      std::ranges::stable_sort(chosen, {}, [&](int32_t group) { return turns[group]; });
      for (int i = 0; i < g.used; ++i) {
        for (int pick = 0; pick < g.picks_in(i); ++pick) {
          period_.push_back(chosen[i] * g.size + inside[turns[chosen[i]]++ % g.size]);
        }
      }
    }
  }

  void choose(int /*pattern*/, const Random& /*random*/, int64_t first_token,
              std::span<int32_t> experts) const override {
    for (size_t i = 0; i < experts.size(); ++i) {
      experts[i] = period_[(first_token * top_k_ + i) % period_.size()];
    }
  }

 private:
  int top_k_;
  std::vector<int32_t> period_;
};

}  // namespace

std::unique_ptr<Routing> make_drawn_routing(const MoeConfig& config,
                                            const std::vector<LayerLoads>& loads) {
  return std::make_unique<DrawnRouting>(config, loads);
}

std::unique_ptr<Routing> make_zipf_routing(const MoeConfig& config, double exponent) {
  std::vector<double> loads(config.experts);
  for (int expert = 0; expert < config.experts; ++expert) {
    loads[expert] = std::pow(expert + 1, -exponent);
  }
  return make_drawn_routing(config, {{0, std::move(loads)}});
}

std::unique_ptr<Routing> make_balanced_routing(const MoeConfig& config) {
  return std::make_unique<BalancedRouting>(config);
}

}  // namespace synclab::moe
