// A route: one token on its way to one expert.
#pragma once

#include <cstdint>

namespace synclab::moe {

// As a choice of expert, and as the token of a route that is only padding.
inline constexpr int32_t kNone = -1;

struct Route {
  int32_t source = 0;  // the member of the group whose token it is
  int32_t token = 0;   // among that member's
  int32_t slot = 0;    // the copy of the expert, as the Placement numbers them
  float weight = 0;
  int32_t row = 0;  // where the token's vector lies, at whoever holds the route now

  bool is_padding() const { return token == kNone; }
};

}  // namespace synclab::moe
