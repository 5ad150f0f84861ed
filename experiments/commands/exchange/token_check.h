// The tokens of the exchange benchmark, its experts, and the check of what comes back.
//
// A token's elements are signed powers of two, in an order of its own that changes with every
// round. An expert multiplies a row by a small whole number. So every sum is exact, even in bf16
// and in any order, and a row that is lost, doubled, stale or another's shows.
#pragma once

#include <vector>

#include "core/random.h"
#include "moe/dispatch/exchange.h"
#include "moe/routing/choices.h"

namespace synclab {

class TokenCheck {
 public:
  TokenCheck(Device& device, const moe::ExchangeShape& shape, int member, uint64_t seed);

  // 1 or 2 for each choice.
  static void weigh(const Random& random, int64_t first_token, moe::Choices& choices);

  void fill(const Buffer& x, int64_t round);
  void run_experts(const moe::Exchange& exchange, const moe::Placement& placement);

  // Tokens whose row of `y` is not their row of x times the sum of their routes' factors.
  int64_t count_wrong(const Buffer& y, int64_t round, std::span<const moe::Route> routes,
                      const moe::Placement& placement);

 private:
  const float* row_of(int64_t token, int64_t round) const;
  float factor_of(const moe::Route& route, const moe::Placement& placement) const;
  Range block_of(const Buffer& rows, int64_t index);

  Device& device_;
  int64_t width_;
  int member_;
  int factors_;  // how many the experts have between them
  Random random_;
  std::vector<float> table_;
  std::vector<float> on_host_;
  moe::RowMap experts_;
};

}  // namespace synclab
