// What `synclab plan` found.
#pragma once

#include <string>
#include <vector>

#include "experiments/commands/plan/layouts.h"
#include "record/summary/summary.h"

namespace synclab::plan {

struct Row {
  Layout layout;
  TrainSummary simulated;
  Words arguments;  // of `train`
  std::string command;

  // Step times with all links twice as fast, and with all devices; for the first few rows.
  double faster_network_s = kUnknown;
  double faster_devices_s = kUnknown;
};

struct Answer {
  int ranks = 0;
  int64_t batch = 0;
  int64_t device_memory_bytes = 0;
  std::vector<Row> rows;  // the fastest first
};

}  // namespace synclab::plan
