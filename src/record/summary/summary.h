// A run's figures, computed from its result file. The end of a run and `show` both use this, so
// they cannot disagree.
#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/attributes.h"
#include "core/range.h"
#include "record/summary/verdict.h"

namespace synclab {

class Hdf5File;

// Times are medians over the steps after the first, which pays for page faults and connections.
// Under local steps and every policy but bsp they are means, and step_s is the pace of the whole
// run. Workers that a step did not wait for are left out, and dropped samples count in no rate.
struct TrainSummary {
  int64_t first_step = 0;    // above 0 in a resumed run
  std::vector<double> loss;  // from that step on, for the steps that all ranks reported
  std::vector<double> grad_norm;
  double first_step_s = kUnknown;
  double step_s = kUnknown;  // of the slowest worker

  double samples_per_s = kUnknown;
  double tokens_per_s = kUnknown;  // of all workers together; a table of layers has no tokens
  double mfu = kUnknown;           // the FLOPs that the model needs, over the workers' peak
  double staleness_mean = 0;
  int64_t staleness_max = 0;

  double step_p95_s = kUnknown;
  double step_p99_s = kUnknown;
  std::optional<int64_t> late_rank;
  double late_s = kUnknown;  // how much longer the slowest worker computes than it should
  Verdict verdict;

  // Means over the workers.
  double compute_s = kUnknown;
  double exposed_s = kUnknown;
  double bubble_s = kUnknown;
  double launch_s = kUnknown;
  double staging_s = kUnknown;
  double skew_s = kUnknown;      // of all a step's operations
  double transfer_s = kUnknown;  // likewise

  double algbw_gbs = kUnknown;  // the gradient's bytes over transfer_s

  // Of the rank that sends most; unknown unless the run is complete and its traffic was counted.
  double bytes_sent_per_step = kUnknown;

  double recording_share = kUnknown;  // of the steps' time, on the rank that spent most on it
  int64_t pss_bytes = 0;              // of the largest rank
  MemoryUse memory;                   // of the rank that needs most
  std::vector<std::string> checksums;

  double dropped_share = 0;  // of the steps' samples, which a server's policy kept from the updates

  double encode_s = 0;  // a mean over the workers
  std::vector<HeldOutRecord> held_out;

  // The steps that the times are of, counted from first_step, and whether step_s is their pace
  // rather than their median.
  Range steady_steps;
  bool is_pace = false;
};

// Times are medians over the iterations.
struct BenchRow {
  std::string sync;
  std::string algorithm;  // the same, or what auto chose
  int64_t bytes = 0;
  double time_s = 0;      // of the slowest worker
  double skew_s = 0;      // from the first arrival to the last
  double transfer_s = 0;  // from the last arrival to the last end
  double algbw_gbs = 0;
  double busbw_gbs = 0;
  int64_t wrong = 0;
  std::optional<int64_t> late_rank;
  double time_p95_s = 0;
  double time_p99_s = 0;
  Verdict verdict;

  // For one operation, by rank; empty for a library's own collective.
  std::vector<int64_t> bytes_sent;
  std::vector<int64_t> bytes_received;
  std::vector<int64_t> messages_sent;
};

// An exchange of a benchmark, or a layer and pass of a training run. Times are the slowest rank's,
// summed over a step's parts, as medians over the iterations or the steps after the first.
struct ExchangeRow {
  std::string exchange;
  int64_t layer = 0;
  std::string pass;

  double time_s = 0;  // all but compute_s, as the rank that waits longest sees it
  double skew_s = 0;
  double counts_s = 0;
  double dispatch_s = 0;
  double compute_s = 0;
  double combine_skew_s = 0;
  double combine_s = 0;
  double packing_s = 0;  // within dispatch_s and combine_s
  std::optional<int64_t> late_rank;
  int64_t wrong = 0;

  // For one dispatch: the first iteration's, or the last step's.
  std::vector<int64_t> routes_received;  // by worker
  std::vector<int64_t> buffer_bytes;     // likewise
  int64_t dropped = 0;
  int64_t padding = 0;
  int64_t logical_bytes = 0;
  int64_t inside_node_bytes = 0;
  int64_t cross_node_bytes = 0;

  // A rank's mean bytes over dispatch_s.
  double inside_node_gbs = kUnknown;
  double cross_node_gbs = kUnknown;

  double imbalance = kUnknown;  // the busiest rank's routes over the mean
  std::optional<int64_t> hot_expert;
  Verdict verdict;

  double transfer_s() const { return counts_s + dispatch_s + combine_s; }
};

// By step.
struct ExpertSummary {
  std::vector<double> imbalance;  // the busiest expert's tokens over the mean; the layers' mean
  std::vector<int64_t> dropped;
  std::vector<double> aux_loss;
  std::vector<double> z_loss;
};

// The calls of the library that are alike. Times are medians over all their ranks.
struct OperationRow {
  std::string operation;
  std::string algorithm;
  int64_t ranks = 0;
  int64_t bytes = 0;
  int64_t calls = 0;  // of all ranks together
  double time_s = 0;
  double skew_s = 0;
  double transfer_s = 0;
};

// Attributes by name, with a neutral value for one that is missing.
class Facts {
 public:
  Facts() = default;
  explicit Facts(Attributes attributes) : attributes_(std::move(attributes)) {}

  const Attributes& all() const { return attributes_; }
  std::string text(const std::string& name) const { return get<std::string>(name); }
  int64_t integer(const std::string& name) const { return get<int64_t>(name); }
  double real(const std::string& name) const { return get<double>(name); }

 private:
  template <class T>
  T get(const std::string& name) const {
    const auto found = attributes_.find(name);
    const T* value = found == attributes_.end() ? nullptr : std::get_if<T>(&found->second);
    return value == nullptr ? T{} : *value;
  }

  Attributes attributes_;
};

struct Summary {
  std::string path;
  Facts root;
  Facts config;
  Facts environment;
  std::optional<TrainSummary> train;
  std::vector<BenchRow> bench;
  std::vector<ExchangeRow> exchanges;
  std::vector<OperationRow> operations;  // of the library
  std::optional<ExpertSummary> experts;  // of training

  // Over all shaped nodes; negative elsewhere.
  int64_t drops = kNotCounted;
  int64_t retransmissions = kNotCounted;

  bool tensor_stays_in_nodes = false;  // every group of tensor parallelism

  // Those that a step waits for: all but the backup workers.
  int64_t awaited_workers() const {
    return root.integer("workers") - root.integer("backup_workers");
  }

  // Its command is "train" if the program has ended a step, and otherwise "library".
  bool is_of_library() const { return root.integer("library") != 0; }

  // Under every policy but bsp.
  bool is_out_of_step() const {
    const std::string consistency = config.text("consistency");
    return !consistency.empty() && consistency != "bsp";
  }

  bool has_arithmetic() const { return config.text("device") != "modelled"; }
  // Of the rank that needs most. Only training and simulations know them.
  int64_t memory_bytes() const {
    return train ? train->memory.total() : root.integer("memory_bytes");
  }
  std::optional<bool> fits() const {
    const int64_t limit = root.integer("device_memory_bytes");
    return limit > 0 ? std::optional(memory_bytes() <= limit) : std::nullopt;
  }

  // The kinds of operation that the backend lacks, and that used auto.
  std::vector<std::string> fallbacks() const;

  bool models_nccl() const {
    return root.text("kind") == "simulated" && !environment.text("nccl").empty();
  }
  bool shares_cores() const { return environment.integer("oversubscribed") != 0; }
};

// Refuses a file that is not a result of this program, or is of a newer format.
Summary summarise(const std::filesystem::path& path);

// Adds what the options say to the evidence of a run of the backend `sync`.
Verdict judge_run(Evidence evidence, const Summary& run, std::string_view sync);

TrainSummary summarise_training(const Hdf5File& file, const Summary& run);
std::vector<BenchRow> summarise_bench(const Hdf5File& file, const Summary& run);
std::vector<ExchangeRow> summarise_exchanges(const Hdf5File& file, const Summary& run);
ExpertSummary summarise_experts(const Hdf5File& file, size_t steps);

// Lets the exchanges correct a verdict on training that knew only of gradients.
void blame_exchanges(const std::vector<ExchangeRow>& rows, const Summary& run, Verdict& verdict);

struct SlowWorkers {
  Arrivals arrivals;
  double left_out_s = 0;  // of the slowest one's computation in a step, which is not compared
};

// For each of these steps, the rank that worked longest beyond what its work should take.
SlowWorkers find_slow_workers(const Hdf5File& file, const Summary& run, Range steps);

std::string to_json(std::span<const Summary> runs);
std::string to_json(const Summary& run);

// The same with the run's options and environment: the root attribute `summary` of its file.
std::string to_stored_json(const Summary& run);

}  // namespace synclab
