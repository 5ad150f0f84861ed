// The fixed-size records that ranks make. Each kind becomes the rows of one table; tables.cpp says
// what every column means. Times of day are AlignedClock's.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>
#include <variant>

#include "comm/traffic.h"
#include "core/statistics.h"

namespace synclab {

// A short name, padded with zeros.
template <size_t kSize>
class FixedText {
 public:
  FixedText() = default;
  explicit FixedText(std::string_view text) { text.copy(letters_.data(), kSize); }

  std::string_view text() const {
    return {letters_.data(),
            static_cast<size_t>(std::ranges::find(letters_, 0) - letters_.begin())};
  }

 private:
  std::array<char, kSize> letters_{};
};

using ShortLabel = FixedText<16>;
using Label = FixedText<24>;
using LongLabel = FixedText<56>;

inline constexpr int64_t kNotCounted = -1;

struct StepRecord {
  int64_t step = 0;
  int64_t rank = 0;
  int64_t samples = -1;  // negative on a rank that only serves, whose record makes no row
  double loss = kUnknown;
  double start_s = 0;
  double step_s = 0;
  double compute_s = 0;
  double exposed_s = 0;
  double bubble_s = 0;
  double update_s = 0;
  double launch_s = kUnknown;
  double staging_s = 0;
  double gradient_squares = 0;  // this rank's share
  int64_t parts = 1;            // the records of this step, from all ranks

  // Filled in by the collector, from all ranks' records.
  int64_t reported = 0;
  double batch_loss = kUnknown;
  double grad_norm = kUnknown;

  double forward_s = kUnknown;

  double weight = 1;
  int64_t late = 0;

  double encode_s = 0;
};

struct SpanRecord {
  int64_t step = 0;
  int64_t rank = 0;
  int64_t micro_batch = -1;
  int64_t bucket = -1;
  int64_t layer = -1;
  int64_t peer = -1;
  double start_s = 0;
  double duration_s = 0;
  ShortLabel activity;
  ShortLabel pass;
  ShortLabel operation;
};

struct HeldOutRecord {
  int64_t step = 0;
  double loss = kUnknown;
  double time_s = 0;
  int64_t bytes_sent = 0;
};

struct UpdateRecord {
  int64_t step = 0;
  int64_t rank = 0;
  int64_t server = 0;
  int64_t staleness = 0;
};

struct OperationRecord {
  int64_t id = 0;
  int64_t lag =
      0;  // it waits for the arrivals at the operation so many ids back; if negative, none
  int64_t step = 0;
  int64_t rank = 0;
  int64_t participants = 0;
  int64_t bucket = 0;
  int64_t layer = -1;
  int64_t bytes = 0;
  double queued_s = 0;
  double start_s = 0;

  // A rank gives the whole duration as transfer; the collector takes the skew out of it.
  double skew_s = kUnknown;
  double transfer_s = 0;
  double algbw_gbs = kUnknown;

  Label operation;
  Label algorithm;
  Label pass;
  Label parallelism;
};

// Closes a rank's MessageEnds of one step or iteration.
struct RoundEnd {
  int64_t rank = 0;
  int64_t row = 0;
  int64_t step = 0;
  bool timed = true;  // not a warm-up
};

// Rank 0 makes this and the next four from the ranks' MessageEnds.
struct TrafficRecord {
  int64_t src = 0;
  int64_t dst = 0;
  int64_t bytes = 0;
  int64_t messages = 0;
  double contention_s = kUnknown;
  Label purpose;
};

struct MessageRecord {
  int64_t row = 0;
  int64_t step = 0;
  int64_t src = 0;
  int64_t dst = 0;
  int64_t bytes = 0;
  double send_s = 0;
  double receive_s = 0;
  double start_s = 0;
  double end_s = 0;
  double contention_s = kUnknown;
  Label purpose;
};

struct PortRecord {
  int64_t row = 0;
  int64_t step = 0;
  int64_t rank = 0;
  double start_s = 0;
  double duration_s = 0;
  double bytes = 0;
  double utilisation = 0;
  double flows = 0;
  Label direction;
};

struct LinkRecord {
  int64_t row = 0;
  int64_t first_rank = 0;
  int64_t ranks = 0;
  double bytes_per_s = 0;
  double bytes = 0;
  double busy_s = 0;
  double flows = 0;
  Label kind;
  Label direction;
  LongLabel name;
  int64_t spine = -1;
};

// Of an uplink or a site's link.
struct LinkLoadRecord {
  int64_t row = 0;
  int64_t step = 0;
  double start_s = 0;
  double duration_s = 0;
  double bytes = 0;
  double utilisation = 0;
  double flows = 0;
  LongLabel name;
};

struct BenchRecord {
  int64_t row = 0;
  int64_t iteration = 0;
  int64_t rank = 0;
  int64_t worker = 0;
  int64_t bytes = 0;
  double start_s = 0;
  double time_s = 0;
  double staging_s = 0;
  int64_t wrong = 0;
  int64_t bytes_sent = kNotCounted;
  int64_t bytes_received = kNotCounted;
  int64_t messages_sent = kNotCounted;
  Label sync;
  Label algorithm;
};

// One dispatch, the experts' work and the combine, on one rank.
struct ExchangeRecord {
  int64_t id = 0;  // the dispatch's among the operations; the combine has the next
  int64_t row = 0;
  int64_t step = 0;
  int64_t layer = 0;
  int64_t part = 0;
  int64_t rank = 0;
  int64_t participants = 0;

  int64_t tokens = 0;
  int64_t routes_sent = 0;
  int64_t dropped = 0;
  int64_t routes_received = 0;
  int64_t padding = 0;
  int64_t busiest_expert = -1;
  int64_t busiest_routes = 0;
  int64_t logical_bytes = 0;
  int64_t inside_node_bytes = 0;
  int64_t cross_node_bytes = 0;
  int64_t buffer_bytes = 0;
  int64_t wrong = 0;

  // A rank gives whole durations; the collector takes the skews out of them.
  double start_s = 0;
  double skew_s = kUnknown;
  double counts_s = 0;
  double dispatch_s = 0;
  double compute_s = 0;
  double combine_start_s = 0;
  double combine_skew_s = kUnknown;
  double combine_s = 0;
  double dispatch_packing_s = 0;
  double combine_packing_s = 0;
  double inside_node_gbs = kUnknown;
  double cross_node_gbs = kUnknown;

  double aux_loss = kUnknown;
  double z_loss = kUnknown;

  Label exchange;
  Label pass;
};

struct ExpertRecord {
  int64_t step = 0;
  int64_t layer = 0;
  int64_t expert = 0;
  int64_t rank = 0;
  int64_t routed = 0;
  int64_t dropped = 0;
  int64_t awaited = 0;  // the workers whose counts the collector has still to add up
};

struct RouteRecord {
  int64_t step = 0;
  int64_t layer = 0;
  int64_t rank = 0;
  int64_t token = 0;
  int64_t expert = 0;
  int64_t expert_rank = -1;
  double weight = 0;
};

// In bytes. `buffers` are those of communication.
struct MemoryUse {
  int64_t parameters = 0;
  int64_t gradients = 0;
  int64_t optimizer = 0;
  int64_t activations = 0;
  int64_t buffers = 0;

  int64_t total() const { return parameters + gradients + optimizer + activations + buffers; }
};

struct MemoryRecord : MemoryUse {
  int64_t rank = 0;
  int64_t stage = -1;
  int64_t slice = -1;
  int64_t replica = -1;
};

struct RankRecord {
  int64_t rank = 0;
  int64_t host = 0;
  int64_t node = 0;
  int64_t pss_bytes = 0;
  double recording_s = 0;
  int64_t drops = kNotCounted;
  int64_t retransmissions = kNotCounted;
  Label gpu;
  Label port;
  Label checksum;
};

// What travels to rank 0, beside spans. Programs visit this variant, so it cannot grow.
using Record =
    std::variant<StepRecord, UpdateRecord, OperationRecord, MessageEnd, RoundEnd, BenchRecord,
                 RankRecord, ExchangeRecord, ExpertRecord, RouteRecord, MemoryRecord>;

}  // namespace synclab
