// The experts that a rank's tokens have chosen, and the routes that follow from that.
#pragma once

#include <span>
#include <vector>

#include "moe/config.h"
#include "moe/placement.h"
#include "moe/route.h"

namespace synclab::moe {

// Choice j of token t is number t top_k + j. A token chooses an expert once at most.
struct Choices {
  int top_k = 1;
  std::vector<int32_t> experts;  // or kNone
  std::vector<float> weights;

  int64_t tokens() const { return std::ssize(experts) / top_k; }
  std::span<const int32_t> of(int64_t token) const {
    return std::span(experts).subspan(token * top_k, top_k);
  }

  void resize(int64_t tokens, int choices_a_token) {
    top_k = choices_a_token;
    experts.resize(tokens * top_k);
    weights.resize(tokens * top_k);
  }
};

struct ExpertLoad {
  int64_t routed = 0;  // before dropping
  int64_t dropped = 0;
};

class Routes {
 public:
  // Drops what exceeds `capacity` for an expert, and deals the rest to its copies in turn.
  void make(const Choices& choices, int source, const Placement& placement, int64_t capacity,
            Drop drop);

  // In the order of the choices. A route's row is its token.
  std::span<const Route> all() const { return routes_; }
  int64_t choice_of(int64_t route) const { return choices_[route]; }

  // Where the routes of these tokens lie in all().
  Range of_tokens(Range tokens) const;

  std::span<const ExpertLoad> by_expert() const { return loads_; }
  int64_t dropped() const { return dropped_; }

 private:
  void mark_drops(const Choices& choices, int64_t capacity, Drop drop);

  std::vector<Route> routes_;
  std::vector<int32_t> choices_;
  std::vector<ExpertLoad> loads_;
  int64_t dropped_ = 0;

  std::vector<int32_t> crowded_;
  std::vector<bool> is_dropped_;
  std::vector<int64_t> turns_;
};

}  // namespace synclab::moe
