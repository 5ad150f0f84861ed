#include "collectives/estimate.h"

#include <gtest/gtest.h>

#include "tests/support/algorithm_specs.h"

namespace synclab::testing {
namespace {

// On two ranks both send the buffer once. `doubling` sums all of it on each rank, the ring half.
TEST(Estimate, CountsSumsInFullOnlyWhereOneCoreBothSumsAndCopies) {
  constexpr double kLinkBytesPerS = 2e9;
  constexpr double kMemoryBytesPerS = 30e9;
  constexpr int64_t kBytes = int64_t{1} << 30;
  for (const bool sums_hold_links : {false, true}) {
    Network network = network_of_rate(kLinkBytesPerS);
    network.device.memory_bytes_per_s = kMemoryBytesPerS;
    network.sums_hold_links = sums_hold_links;
    const Topology topology(network, 2);
    for (const auto& [name, share_summed] : {std::pair{"ring", 0.5}, {"doubling", 1.0}}) {
      const Estimate estimate(spec_of(algorithm_named(name), 2), topology);
      const double summing_s = sums_hold_links ? 3 * share_summed * kBytes / kMemoryBytesPerS : 0;
      const double expected_s = kBytes / kLinkBytesPerS + summing_s;
      EXPECT_NEAR(estimate.time_s(kBytes / 4, 4, 1 << 20, 4), expected_s, 0.01 * expected_s)
          << name;
    }
  }
}

}  // namespace
}  // namespace synclab::testing
