// A file as a router trace, a config.json and a placement of experts.
#include <array>

#include "moe/placement.h"
#include "moe/routing.h"
#include "tests/fuzz/fuzz.h"

namespace synclab::testing {

void fuzz(const std::filesystem::path& file) {
  read_or_refuse([&] {
    const moe::Trace trace(file, 0);
    std::vector<int32_t> experts(3 * trace.top_k());
    trace.choose(0, Random(1, RandomUse{}), 5, experts);
    require(trace.tokens(0, 3) >= 0, "every rank has its tokens");
    for (const int32_t expert : experts) {
      require(expert >= -1 && expert < trace.experts(), "a route leads to an expert or nowhere");
    }
  });
  read_or_refuse([&] {
    const moe::MoeConfig config = moe::read_hugging_face(file).moe;
    require(config.top_k <= config.experts, "a token chooses among the experts");
  });
  read_or_refuse([&] {
    for (const moe::Placement& placement : moe::read_placements(file, std::array{0, 1}, 4, 2)) {
      require(placement.home_of(3) < 2, "every expert has a home");
    }
  });
}

}  // namespace synclab::testing
