// Spare slots go one by one to the expert whose copies carry most, and the copies, heaviest first,
// to the lightest rank with room. That greedy packing leaves a percent or two, so a search then
// takes load off the busiest rank: it swaps copies, and turns spare copies into other experts'.
#include "moe/routing/balance.h"

#include <algorithm>
#include <numeric>
#include <tuple>

#include "core/range.h"

namespace synclab::moe {
namespace {

// Items in slots in bins: experts on ranks, or groups on nodes.
class Packing {
 public:
  Packing(std::span<const double> loads, int bins, int slots)
      : loads_(loads.begin(), loads.end()), copies_(loads.size(), 1), bins_(bins), sums_(bins) {
    replicate(slots);
    pack(slots);
    // The bound keeps thousands of slots to seconds; small cases end long before it.
    for (int round = 0; round < 20 * slots && (swap_copies() || recast_copy()); ++round) add_up();
  }

  const std::vector<std::vector<int>>& bins() const { return bins_; }
  const std::vector<double>& sums() const { return sums_; }

 private:
  int items() const { return static_cast<int>(loads_.size()); }
  int bin_count() const { return static_cast<int>(bins_.size()); }
  double share(int item) const { return loads_[item] / copies_[item]; }
  int held(int bin, int item) const {
    return static_cast<int>(std::ranges::count(bins_[bin], item));
  }
  int busiest() const { return static_cast<int>(std::ranges::max_element(sums_) - sums_.begin()); }

  // A copy beyond one for each bin lightens nobody, so those come last.
  void replicate(int slots) {
    const auto claim = [&](int item) {
      return std::pair(-(copies_[item] / bin_count()), share(item));
    };
    for (int used = items(); used < slots; ++used) {
      int best = 0;
      for (int item = 1; item < items(); ++item) best = claim(item) > claim(best) ? item : best;
      ++copies_[best];
    }
  }

  // Bins that have most room go first wherever the lightest would leave too few with any. Then an
  // item's copies always find bins of their own.
  void pack(int slots) {
    std::vector<int> order(items());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater(), [&](int item) { return share(item); });
    for (const bool by_room : {false, true}) {
      bins_.assign(bins_.size(), {});
      sums_.assign(sums_.size(), 0);
      const auto fits = [&](int item) { return place(item, slots, by_room); };
      if (std::ranges::all_of(order, fits)) return;
    }
  }

  // False if a bin gets a second copy too early.
  bool place(int item, int slots, bool by_room) {
    const auto cost = [&](int bin) {
      const int64_t room = Range{0, slots}.part(bin, bin_count()).count - std::ssize(bins_[bin]);
      return std::tuple(room == 0, held(bin, item), by_room ? -room : 0, sums_[bin]);
    };
    bool is_spread = true;
    for (int copy = 0; copy < copies_[item]; ++copy) {
      int best = 0;
      for (int bin = 1; bin < bin_count(); ++bin) best = cost(bin) < cost(best) ? bin : best;
      is_spread = is_spread && held(best, item) == copy / bin_count();
      bins_[best].push_back(item);
      sums_[best] += share(item);
    }
    return is_spread || by_room;
  }

  void add_up() {
    for (int bin = 0; bin < bin_count(); ++bin) {
      sums_[bin] = 0;
      for (const int item : bins_[bin]) sums_[bin] += share(item);
    }
  }

  // The swap that best evens out two bins, of which the heavier is as heavy as can be helped.
  // Evening out the others makes room for the busiest.
  bool swap_copies() {
    std::vector<int> order(bin_count());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater(), [&](int bin) { return sums_[bin]; });
    return std::ranges::any_of(order, [&](int bin) { return swap_out_of(bin); });
  }

  bool swap_out_of(int heavy) {
    double least = sums_[heavy] * (1 - kGain);
    std::pair<int*, int*> best{};
    for (int light = 0; light < bin_count(); ++light) {
      if (sums_[light] >= least) continue;
      for (int& mine : bins_[heavy]) {
        for (int& theirs : bins_[light]) {
          const double moved = share(mine) - share(theirs);
          const double worse = std::max(sums_[heavy] - moved, sums_[light] + moved);
          if (worse >= least || held(light, mine) >= held(heavy, mine) ||
              held(heavy, theirs) >= held(light, theirs)) {
            continue;
          }
          least = worse;
          best = {&mine, &theirs};
        }
      }
    }
    if (best.first != nullptr) std::swap(*best.first, *best.second);
    return best.first != nullptr;
  }

  // Gives a spare copy's slot to another item, if that lightens the busiest bin. For that, either
  // the slot or the item must be that bin's.
  bool recast_copy() {
    const int heavy = busiest();
    std::vector<int> all(items());
    std::iota(all.begin(), all.end(), 0);
    double least = sums_[heavy] * (1 - kGain);
    std::pair<int*, int> best{};
    for (int bin = 0; bin < bin_count(); ++bin) {
      for (int& spare : bins_[bin]) {
        if (copies_[spare] == 1 || copies_[spare] > bin_count()) continue;
        for (const int item : bin == heavy ? all : bins_[heavy]) {
          if (held(bin, item) > 0) continue;
          const double most = most_after(bin, spare, item);
          if (most >= least) continue;
          least = most;
          best = {&spare, item};
        }
      }
    }
    if (best.first == nullptr) return false;
    --copies_[*best.first];
    ++copies_[*best.first = best.second];
    return true;
  }

  double most_after(int changed, int from, int to) const {
    const double from_share = loads_[from] / (copies_[from] - 1);
    const double to_share = loads_[to] / (copies_[to] + 1);
    double most = 0;
    for (int bin = 0; bin < bin_count(); ++bin) {
      const double own = bin == changed ? to_share - from_share : 0;
      most = std::max(most, sums_[bin] + own + held(bin, from) * (from_share - share(from)) +
                                held(bin, to) * (to_share - share(to)));
    }
    return most;
  }

  static constexpr double kGain = 1e-6;  // less is not worth another round

  std::vector<double> loads_;
  std::vector<int> copies_;
  std::vector<std::vector<int>> bins_;
  std::vector<double> sums_;
};

}  // namespace

Balanced balance(std::span<const double> loads, const BalanceOptions& options) {
  const int size = static_cast<int>(loads.size()) / options.groups;
  std::vector<double> group_loads(options.groups);
  for (size_t expert = 0; expert < loads.size(); ++expert)
    group_loads[expert / size] += loads[expert];

  Balanced result;
  const Packing nodes(group_loads, options.nodes, options.groups);
  for (const std::vector<int>& groups : nodes.bins()) {
    std::vector<int> experts;
    std::vector<double> their_loads;
    for (const int group : groups) {
      for (int expert = group * size; expert < (group + 1) * size; ++expert) {
        experts.push_back(expert);
        their_loads.push_back(loads[expert]);
      }
    }
    const Packing ranks(their_loads, options.ranks / options.nodes, options.slots / options.nodes);
    for (const std::vector<int>& items : ranks.bins()) {
      for (const int item : items) result.slots.push_back(experts[item]);
      std::sort(result.slots.end() - std::ssize(items), result.slots.end());
    }
    result.rank_loads.insert(result.rank_loads.end(), ranks.sums().begin(), ranks.sums().end());
  }
  return result;
}

}  // namespace synclab::moe
