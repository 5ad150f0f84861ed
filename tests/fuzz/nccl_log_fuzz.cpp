// A file as the log of nccl-tests.
#include <cmath>

#include "experiments/commands/calibrate/nccl_log.h"
#include "tests/fuzz/fuzz.h"

namespace synclab::testing {

void fuzz(const std::filesystem::path& file) {
  read_or_refuse([&] {
    const NcclLog log = read_nccl_log(file);
    require(log.ranks >= 2 && log.nodes <= log.ranks, "ranks lie on nodes");
    int64_t bytes = 0;
    for (const Timing& timing : log.timings) {
      require(timing.bytes > bytes && timing.time_s > 0 && std::isfinite(timing.time_s),
              "sizes rise, and take time");
      bytes = timing.bytes;
    }
  });
}

}  // namespace synclab::testing
