// The figures of token exchanges, from /exchange and /experts.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "record/summary/verdict.h"

namespace synclab {

struct Summary;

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

std::vector<ExchangeRow> summarise_exchanges(const Hdf5File& file, const Summary& run);
ExpertSummary summarise_experts(const Hdf5File& file, size_t steps);

// Lets the exchanges correct a verdict on training that knew only of gradients.
void blame_exchanges(const std::vector<ExchangeRow>& rows, const Summary& run, Verdict& verdict);

}  // namespace synclab
