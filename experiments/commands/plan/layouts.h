// The ways of laying a model out on some ranks that fit their devices' memory.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "experiments/launch/process.h"
#include "network/topology.h"
#include "record/summary/summary.h"
#include "runtime/backends.h"
#include "train/parallel/device_mesh.h"

namespace synclab::plan {

struct Layout {
  int ranks = 1;
  int tensor = 1;
  int pipeline = 1;
  int expert = 0;  // 0 for a model without experts
  int zero = 0;
  int64_t micro_batches = 1;
  bool recompute = false;
  std::string sync = "ring";
  std::vector<int64_t> shares;  // of the batch, where devices differ

  int64_t bucket_bytes = 0;

  int64_t memory_bytes = 0;   // of the rank that needs most
  bool reuses_times = false;  // in its simulation, which would otherwise take seconds
  bool is_large = false;      // it would take longer than is worth waiting for

  int dp_size() const { return ranks / tensor / pipeline; }

  // As options of `train`.
  Words words() const;
};

struct Question {
  Words job;      // the options of `train` that all layouts share
  Words network;  // its options
  Topology topology;
  int64_t batch = 0;
  int64_t memory_bytes = 0;  // of a device; 0 for no limit
  const Backends& backends;
  std::optional<int> zero{};  // if only one stage is wanted
};

// A layout with what its simulation found.
struct Row {
  Layout layout;
  TrainSummary simulated;
  Words arguments;  // of `train`
  std::string command;

  // Step times with all links twice as fast, and with all devices; for the first few rows.
  double faster_network_s = kUnknown;
  double faster_devices_s = kUnknown;
};

using Rows = std::vector<Row>;  // the fastest first

// Each replica's samples, as --batch-shares takes them; nothing if all should have the same.
std::vector<int64_t> shares_by_speed(const Topology& topology, const DeviceMesh& mesh,
                                     int64_t batch);

class Layouts {
 public:
  // Refuses a job that `train` would refuse on one rank.
  explicit Layouts(const Question& question);

  // For each way to cut the model and each stage of ZeRO that is worth a try, the layout that fits
  // with the fewest micro-batches, and recomputes only if it must.
  std::vector<Layout> find();

  // With its memory filled in; nothing if `train` refuses it, or it does not fit.
  std::optional<Layout> check(Layout layout);

  // Of all that were checked.
  int64_t least_memory_bytes() const { return least_memory_bytes_; }

 private:
  void add_cut(Layout cut, std::vector<Layout>& found);
  std::optional<Layout> fit(Layout layout);

  const Question& question_;
  int64_t parameters_ = 0;
  int experts_ = 0;
  int64_t least_memory_bytes_ = 0;
};

}  // namespace synclab::plan
