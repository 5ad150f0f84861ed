// What a result file tells of the time that is to be explained: what each rank did, and the
// operations by which ranks depend on each other.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "record/summary/summary.h"

namespace synclab::explain {

// Times that differ by less are the same but for rounding.
inline constexpr double kSameS = 1e-9;

// A part of the time, as one rank saw it. The weighted parts add up to a step.
struct Window {
  int rank = 0;
  double from_s = 0;
  double until_s = 0;
  double weight = 1;
};

// One rank's part in an operation.
struct Call {
  int64_t id = 0;
  int64_t step = 0;
  int64_t bucket = -1;  // or the micro-batch of a send
  int rank = 0;
  int group = 0;  // in History::groups
  double bytes = 0;

  double ready_s = 0;   // its data was there
  double start_s = 0;   // and the operation before it had ended
  double joined_s = 0;  // the ranks that it needs had come
  double end_s = 0;

  int peer = -1;  // of a pipeline's send
  ShortLabel pass;
  ShortLabel operation;
};

// Ranks that take part in operations together.
struct CallGroup {
  std::string parallelism;  // as in /operations
  std::vector<int> ranks;   // rising; of a pipeline's sends, the sender and the receiver

  bool is_of_sends() const { return parallelism == "pipeline"; }
  bool blocks() const { return parallelism == "tensor" || parallelism == "expert"; }
  std::string_view purpose() const;  // as in /traffic

  auto operator<=>(const CallGroup&) const = default;
};

// A rank's experts between a dispatch and its combine, if they had far more tokens than the mean.
struct HotExperts {
  double from_s = 0;
  double until_s = 0;
  int rank = 0;
  int64_t expert = 0;
  double heat = 1;          // its tokens over the ranks' mean
  double excess_share = 0;  // of its time, beyond the ranks' mean
  double traffic_heat = 1;  // the bytes that come to it over the ranks' mean
};

struct RankHistory {
  std::vector<SpanRecord> spans;  // by start; without a server's work beside them
  std::vector<Call> calls;        // by end
  std::vector<HotExperts> hot;    // by time

  int64_t stage = 0;
  int64_t line = 0;  // the same for the stages of one pipeline

  // By step: forward and backward, and the experts' part of them.
  std::map<int64_t, double> passes_s;
  std::map<int64_t, double> experts_s;

  // The last that begins before then, or null.
  const SpanRecord* span_before(double time_s) const;
};

struct History {
  std::string subject;  // "a step"
  double step_s = 0;
  std::vector<Window> windows;

  std::vector<RankHistory> ranks;
  std::vector<CallGroup> groups;
  std::map<int64_t, std::vector<const Call*>> operations;  // by id
  std::map<int64_t, HotExperts> hottest;                   // by the id of a dispatch or combine

  Range rounds;              // the steps or iterations whose operations are all here
  int64_t links_row = 0;     // of /links
  bool is_of_calls = false;  // of the library, outside steps; /links has means over unlike calls
  bool has_steps = false;
  bool has_spans = false;  // else they are guessed from the operations and the steps' totals
  bool are_apart = false;  // workers are not in step
  bool is_real = false;
  bool host_sums = false;  // messages move only between a rank's kernels
};

inline double end_of(const SpanRecord& span) { return span.start_s + span.duration_s; }

// Of a benchmark, the row to explain: the fastest, at the largest size.
const BenchRow& chosen_bench_row(const Summary& run);
const ExchangeRow& chosen_exchange_row(const Summary& run);

// Of a step, or of that row. Refuses a run that has completed none.
double time_of(const Summary& run);

History read_history(const Hdf5File& file, const Summary& run);

}  // namespace synclab::explain
