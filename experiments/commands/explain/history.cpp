#include "experiments/commands/explain/history.h"

#include <algorithm>

#include "core/error.h"
#include "experiments/commands/explain/windows.h"
#include "record/hdf5_file.h"

namespace synclab::explain {
namespace {

bool is_pass(const SpanRecord& span) {
  const std::string_view activity = span.activity.text();
  return activity == "forward" || activity == "backward" || activity == "recompute" ||
         activity == "computation";
}

// The bytes of a sum of gradients are recorded in fp32, whatever they travel in.
double share_on_wire(const Summary& run, const OperationRecord& row) {
  const std::string wire = run.config.text("wire");
  if (row.bucket < 0 || (wire != "bf16" && !wire.ends_with('8'))) return 1;
  if (row.operation.text() == "all-gather") return run.config.text("precision") == "bf16" ? 1 : 0.5;
  return wire == "bf16" ? 0.5 : 0.25;
}

// When a stage began to listen for a micro-batch: once it had taken the one before.
double listening_since_s(const RankHistory& stage, const Call& send, int64_t micro_batch) {
  double since_s = send.start_s;
  bool is_first = true;
  const auto in_step = std::ranges::equal_range(stage.spans, send.step, {}, &SpanRecord::step);
  if (micro_batch == 0) return in_step.empty() ? since_s : in_step.front().start_s;
  for (const SpanRecord& span : in_step) {
    if (span.micro_batch != micro_batch - 1 || span.pass.text() != send.pass.text()) continue;
    if (std::exchange(is_first, false)) since_s = span.start_s;
    if (span.operation.text() == "receive") since_s = end_of(span);
  }
  return since_s;
}

class Reader {
 public:
  Reader(const Hdf5File& file, const Summary& run, History& history)
      : file_(file), run_(run), history_(history), steps_(choose_windows(file, run, history)) {
    history.ranks.resize(std::clamp<int64_t>(run.root.integer("ranks"), 0, 1 << 20));
    for (const Window& window : history.windows) of(window.rank);
  }

  void read() {
    read_places();
    read_exchanges();
    run_.bench.empty() ? read_operations() : read_bench();
    read_spans();
    if (!history_.has_spans) guess_spans();
    for (RankHistory& rank : history_.ranks) {
      for (const SpanRecord& span : rank.spans)
        rank.passes_s[span.step] += is_pass(span) ? span.duration_s : 0;
    }
    join_sends();
    group_calls();
  }

 private:
  RankHistory& of(int64_t rank) {
    if (rank < 0 || rank >= std::ssize(history_.ranks)) fail("it names a rank that it lacks");
    return history_.ranks[rank];
  }

  void read_places() {
    file_.for_each<MemoryRecord>([&](const MemoryRecord& row) {
      RankHistory& rank = of(row.rank);
      rank.stage = row.stage;
      rank.line = row.replica < 0 ? -1 : row.replica * std::ssize(history_.ranks) + row.slice;
      rank_at_[{rank.line, rank.stage}] = static_cast<int>(row.rank);
    });
  }

  void read_exchanges() {
    std::map<int64_t, std::vector<ExchangeRecord>> by_id;
    file_.for_each_step<ExchangeRecord>([&](const ExchangeRecord& row) {
      if (steps_.contains(row.step) && row.row == history_.links_row) by_id[row.id].push_back(row);
    });
    for (const auto& [id, rows] : by_id) {
      exchange_ids_.insert({id, id + 1});
      add_experts(rows);
    }
    for (RankHistory& rank : history_.ranks) std::ranges::sort(rank.hot, {}, &HotExperts::from_s);
  }

  void add_experts(const std::vector<ExchangeRecord>& rows) {
    constexpr double kHot = 1.25;
    double routes = 0;
    double compute_s = 0;
    double tokens = 0;
    double rows_sent = 0;
    for (const ExchangeRecord& row : rows) {
      tokens += static_cast<double>(row.tokens);
      if (row.logical_bytes > 0) {
        rows_sent += static_cast<double>(row.inside_node_bytes + row.cross_node_bytes) /
                     static_cast<double>(row.logical_bytes) * static_cast<double>(row.routes_sent) /
                     static_cast<double>(rows.size());
      }
      routes += static_cast<double>(row.routes_received) / static_cast<double>(rows.size());
      compute_s += row.compute_s / static_cast<double>(rows.size());
    }
    for (const ExchangeRecord& row : rows) {
      of(row.rank).experts_s[row.step] += row.compute_s;
      const double heat = static_cast<double>(row.routes_received) / routes;
      if (!(heat >= kHot) || row.padding > 0) continue;
      // Most exchanges send a token to a rank only once, however many of its experts are there.
      const double most_heat = (tokens - static_cast<double>(row.tokens)) / rows_sent;
      const HotExperts hot{row.start_s + row.skew_s + row.counts_s + row.dispatch_s,
                           row.combine_start_s,
                           static_cast<int>(row.rank),
                           row.busiest_expert,
                           heat,
                           std::fmax(0, std::fmin(1 - 1 / heat, 1 - compute_s / row.compute_s)),
                           most_heat > 1 - 1e-9 ? std::min(heat, most_heat) : heat};
      of(row.rank).hot.push_back(hot);
      if (heat > history_.hottest[row.id].heat)
        history_.hottest[row.id] = history_.hottest[row.id + 1] = hot;
    }
  }

  void read_operations() {
    const bool is_exchange = !run_.train && !run_.exchanges.empty();
    file_.for_each_step<OperationRecord>([&](const OperationRecord& row) {
      if (!steps_.contains(row.step) || std::isnan(row.transfer_s)) return;
      if (is_exchange && !exchange_ids_.contains(row.id)) return;
      CallGroup& group = group_of_[row.id];
      const bool is_unnamed_bucket =
          row.parallelism.text().empty() && run_.train && !run_.is_of_library();
      group.parallelism = is_unnamed_bucket ? "data" : row.parallelism.text();
      group.ranks.push_back(static_cast<int>(row.rank));
      of(row.rank).calls.push_back(
          {.id = row.id,
           .step = row.step,
           .bucket = row.bucket,
           .rank = static_cast<int>(row.rank),
           .bytes = static_cast<double>(row.bytes) * share_on_wire(run_, row),
           .ready_s = row.start_s - row.queued_s,
           .start_s = row.start_s,
           .joined_s = row.start_s + row.skew_s,
           .end_s = row.start_s + row.skew_s + row.transfer_s,
           .pass = ShortLabel(row.pass.text()),
           .operation = ShortLabel(row.operation.text())});
    });
  }

  void read_bench() {
    std::map<int64_t, double> last_arrival_s;
    file_.for_each<BenchRecord>([&](const BenchRecord& row) {
      if (row.row != history_.links_row || row.worker == 0 || !steps_.contains(row.iteration))
        return;
      const auto rank = static_cast<int>(row.rank);
      group_of_[row.iteration].ranks.push_back(rank);
      last_arrival_s[row.iteration] = std::max(last_arrival_s[row.iteration], row.start_s);
      of(rank).calls.push_back({.id = row.iteration,
                                .step = row.iteration,
                                .rank = rank,
                                .bytes = static_cast<double>(row.bytes),
                                .ready_s = row.start_s,
                                .start_s = row.start_s,
                                .end_s = row.start_s + row.time_s});
    });
    for (RankHistory& rank : history_.ranks) {
      for (Call& call : rank.calls) call.joined_s = std::min(last_arrival_s[call.id], call.end_s);
    }
  }

  void read_spans() {
    file_.for_each_step<SpanRecord>([&](const SpanRecord& row) {
      if (!steps_.contains(row.step) || row.activity.text() == "serve") return;
      history_.has_spans = true;
      if (of(row.rank).line >= 0) of(row.rank).spans.push_back(row);
    });
  }

  void guess_spans() {
    file_.for_each_step<StepRecord>([&](const StepRecord& row) {
      if (steps_.contains(row.step)) guess_step(row);
    });
    for (RankHistory& rank : history_.ranks) {
      if (!history_.has_steps) guess_calls(rank);
      std::ranges::stable_sort(rank.spans, {}, &SpanRecord::start_s);
    }
  }

  static void add_span(RankHistory& rank, int64_t step, std::string_view activity, double from_s,
                       double until_s) {
    if (until_s <= from_s) return;
    rank.spans.push_back({.step = step,
                          .start_s = from_s,
                          .duration_s = until_s - from_s,
                          .activity = ShortLabel(activity)});
  }

  // Outside steps, a rank waits for each of its calls. Experts work between dispatch and combine.
  static void guess_calls(RankHistory& rank) {
    for (const Call* before = nullptr; const Call& call : rank.calls) {
      if (before != nullptr && call.operation.text() == "combine")
        add_span(rank, call.step, "experts", before->end_s, call.start_s);
      add_span(rank, call.step, "wait", call.start_s, call.end_s);
      before = &call;
    }
  }

  // A rank waits throughout the operations on tokens and activations. The rest of its exposed time
  // is taken to end with its last operation, and any bubble to be spread over its computation.
  void guess_step(const StepRecord& step) {
    RankHistory& rank = of(step.rank);
    const double end_s = step.start_s + step.step_s;
    const double bubble_share = step.bubble_s / (step.bubble_s + step.compute_s);
    double now_s = step.start_s;
    double exposed_s = step.exposed_s;
    const auto compute_then_wait = [&](double from_s, double until_s) {
      from_s = std::clamp(from_s, now_s, end_s);
      const double bubble_ends_s =
          now_s + (step.bubble_s > 0 ? bubble_share * (from_s - now_s) : 0);
      add_span(rank, step.step, "bubble", now_s, bubble_ends_s);
      add_span(rank, step.step, "computation", bubble_ends_s, from_s);
      now_s = std::clamp(until_s, from_s, end_s);
      add_span(rank, step.step, "wait", from_s, now_s);
      exposed_s -= now_s - from_s;
    };
    double last_end_s = now_s;
    for (const Call& call : rank.calls) {
      if (call.step != step.step) continue;
      if (group_of_[call.id].blocks()) compute_then_wait(call.start_s, call.end_s);
      last_end_s = std::max(last_end_s, std::min(call.end_s, end_s));
    }
    last_end_s = std::max(last_end_s, now_s + exposed_s);
    compute_then_wait(last_end_s - std::max(0.0, exposed_s), last_end_s);
    const double update_s = std::min(step.update_s, end_s - now_s);
    compute_then_wait(end_s - update_s, end_s - update_s);
    add_span(rank, step.step, "update", now_s, end_s);
  }

  // A send begins to move once the next stage listens for it.
  void join_sends() {
    for (RankHistory& rank : history_.ranks) {
      std::map<std::pair<int64_t, bool>, int64_t> sent;
      for (Call& call : rank.calls) {
        CallGroup& group = group_of_[call.id];
        const bool is_forward = call.pass.text() == "forward";
        const auto peer = rank_at_.find({rank.line, rank.stage + (is_forward ? 1 : -1)});
        if (!group.is_of_sends() || peer == rank_at_.end()) continue;
        group.ranks.push_back(call.peer = peer->second);
        call.bucket = sent[{call.step, is_forward}]++;
        if (!history_.has_spans) continue;
        call.joined_s = std::clamp(listening_since_s(of(call.peer), call, call.bucket),
                                   call.start_s, std::max(call.start_s, call.end_s));
      }
    }
  }

  void group_calls() {
    std::map<CallGroup, int> numbers;
    std::map<int64_t, int> number_of;
    for (auto& [id, group] : group_of_) {
      if (!group.is_of_sends()) std::ranges::sort(group.ranks);
      const auto [entry, is_new] = numbers.try_emplace(group, std::ssize(numbers));
      if (is_new) history_.groups.push_back(group);
      number_of[id] = entry->second;
    }
    for (RankHistory& rank : history_.ranks) {
      std::ranges::stable_sort(rank.calls, {}, &Call::end_s);
      for (Call& call : rank.calls) {
        call.group = number_of[call.id];
        history_.operations[call.id].push_back(&call);
      }
    }
  }

  const Hdf5File& file_;
  const Summary& run_;
  History& history_;
  std::set<int64_t> steps_;
  std::map<std::pair<int64_t, int64_t>, int> rank_at_;  // by line and stage
  std::set<int64_t> exchange_ids_;
  std::map<int64_t, CallGroup> group_of_;  // by id
};

}  // namespace

std::string_view CallGroup::purpose() const {
  if (parallelism == "tensor" || is_of_sends()) return "activations";
  return parallelism == "expert" ? "tokens" : "gradients";
}

const SpanRecord* RankHistory::span_before(double time_s) const {
  const auto later = std::ranges::lower_bound(spans, time_s, {}, &SpanRecord::start_s);
  return later == spans.begin() ? nullptr : &*std::prev(later);
}

History read_history(const Hdf5File& file, const Summary& run) {
  const bool is_real = run.root.text("kind") != "simulated";
  History history{.has_steps = run.train.has_value(),
                  .are_apart = run.is_out_of_step(),
                  .is_real = is_real,
                  .host_sums = is_real && !run.is_of_library() &&
                               run.config.text("device") == "cpu" &&
                               run.root.integer("progress_thread") == 0};
  Reader(file, run, history).read();
  return history;
}

}  // namespace synclab::explain
