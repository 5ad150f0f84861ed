// Reads what nccl-tests' all_reduce_perf printed, as it ends up in a job's log: among NCCL's and
// the scheduler's own lines, behind a launcher's prefixes, from old and new versions, cut short.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/hardware/pair_times.h"

namespace synclab {

struct NcclLog {
  int ranks = 0;
  int nodes = 0;
  std::vector<Timing> timings;  // by rising size; in place, and the median of repeated runs
};

NcclLog parse_nccl_log(std::string_view text, std::string_view file_name);
NcclLog read_nccl_log(const std::filesystem::path& path);

}  // namespace synclab
