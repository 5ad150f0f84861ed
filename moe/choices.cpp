#include "moe/choices.h"

#include <algorithm>

namespace synclab::moe {

void Routes::make(const Choices& choices, int source, const Placement& placement, int64_t capacity,
                  Drop drop) {
  loads_.assign(placement.experts(), {});
  for (const int32_t expert : choices.experts) {
    if (expert != kNone) ++loads_[expert].routed;
  }
  mark_drops(choices, capacity, drop);

  routes_.clear();
  choices_.clear();
  turns_.assign(placement.experts(), source);  // so that ranks begin with different copies
  for (int32_t token = 0, choice = 0; token < choices.tokens(); ++token) {
    for (int j = 0; j < choices.top_k; ++j, ++choice) {
      const int32_t expert = choices.experts[choice];
      if (expert == kNone || is_dropped_[choice]) continue;
      const std::span<const int> copies = placement.copies_of(expert);
      const int slot = copies[copies.size() == 1 ? 0 : turns_[expert]++ % copies.size()];
      routes_.push_back({source, token, slot, choices.weights[choice], token});
      choices_.push_back(choice);
    }
  }
}

Range Routes::of_tokens(Range tokens) const {
  const auto first_of = [&](int64_t token) {
    return std::ranges::lower_bound(routes_, token, {}, &Route::token) - routes_.begin();
  };
  return {first_of(tokens.begin), first_of(tokens.end()) - first_of(tokens.begin)};
}

// Of equal weights, the earlier token stays.
void Routes::mark_drops(const Choices& choices, int64_t capacity, Drop drop) {
  crowded_.clear();
  for (int32_t choice = 0; choice < std::ssize(choices.experts); ++choice) {
    const int32_t expert = choices.experts[choice];
    if (expert != kNone && loads_[expert].routed > capacity) crowded_.push_back(choice);
  }
  if (drop == Drop::lowest_weights) {
    std::ranges::stable_sort(crowded_, std::greater(), [&](int32_t choice) {
      return std::isnan(choices.weights[choice]) ? 0.0F : choices.weights[choice];
    });
  }
  is_dropped_.assign(choices.experts.size(), false);
  turns_.assign(loads_.size(), 0);
  dropped_ = 0;
  for (const int32_t choice : crowded_) {
    const int32_t expert = choices.experts[choice];
    if (turns_[expert]++ < capacity) continue;
    is_dropped_[choice] = true;
    ++loads_[expert].dropped;
    ++dropped_;
  }
}

}  // namespace synclab::moe
