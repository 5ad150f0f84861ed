// The all-reduce in a log of nccl-tests, as results/synclab/logs/tables.py reads it.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/hardware/pair_times.h"

namespace synclab {

struct NcclLog {
  int ranks = 0;  // of one group
  int nodes = 0;
  std::vector<Timing> timings;     // by rising size; in place, and the median of repeated runs
  std::vector<std::string> notes;  // on what was left out, and what ran beside it
  std::string gpu;                 // its name, in lower case
};

NcclLog parse_nccl_log(std::string_view text, std::string_view file_name);
NcclLog read_nccl_log(const std::filesystem::path& path);

}  // namespace synclab
