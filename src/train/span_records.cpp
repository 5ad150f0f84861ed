#include "train/span_records.h"

#include <algorithm>
#include <utility>

namespace synclab {
namespace {

// Of a rank in one step. A simulation has few steps, and may have thousands of ranks. A real run
// has many steps, and looks after its messages between any two kernels: there it is mostly the
// layers' own waits that are worth a row, and each has one in /operations too.
int64_t most_rows_for(Transport& transport, int64_t micro_batches,
                      const std::vector<SpanRecord>& spans) {
  constexpr int64_t kOfAllRanks = 1 << 17;
  constexpr int64_t kOfRealRank = 48;
  constexpr int64_t kOfMicroBatch = 6;
  const int64_t of_passes = kOfMicroBatch * micro_batches;
  if (transport.context().coarse_flows() != nullptr)
    return of_passes + std::min<int64_t>(kOfAllRanks / transport.size(), 2048);
  const auto is_of_layer = [](const SpanRecord& span) { return span.layer >= 0; };
  return of_passes + kOfRealRank + 4 * std::ranges::count_if(spans, is_of_layer);
}

bool are_of_one_kind(const SpanRecord& a, const SpanRecord& b) {
  return a.activity.text() == b.activity.text() && a.operation.text() == b.operation.text() &&
         a.pass.text() == b.pass.text() && a.peer == b.peer;
}

// Recomputation is a part of backward.
bool are_of_one_pass(const SpanRecord& a, const SpanRecord& b) {
  return a.micro_batch == b.micro_batch &&
         (a.pass.text() == "forward") == (b.pass.text() == "forward");
}

void absorb(SpanRecord& sum, const SpanRecord& more) {
  sum.duration_s += more.duration_s;
  if (sum.bucket != more.bucket) sum.bucket = -1;
  if (sum.layer != more.layer) sum.layer = -1;
}

// No span moves by more than `window_s`, and a longer one stays as it is.
std::vector<SpanRecord> in_windows(const std::vector<SpanRecord>& spans, double window_s) {
  std::vector<SpanRecord> rows;
  for (auto next = spans.begin(); next != spans.end();) {
    const SpanRecord& first = *next++;
    std::vector<SpanRecord> kinds{first};
    for (; next != spans.end() && are_of_one_pass(first, *next) &&
           next->start_s + next->duration_s <= first.start_s + window_s;
         ++next) {
      const auto kind = std::ranges::find_if(
          kinds, [&](const SpanRecord& known) { return are_of_one_kind(known, *next); });
      kind == kinds.end() ? kinds.push_back(*next) : absorb(*kind, *next);
    }
    for (double start_s = first.start_s; SpanRecord & kind : kinds) {
      kind.start_s = std::exchange(start_s, start_s + kind.duration_s);
      rows.push_back(kind);
    }
  }
  return rows;
}

// At most about `most` rows for the same seconds of each kind. Short spans that follow each other
// in one pass are added up by kind, and laid end to end in the time that they took together.
std::vector<SpanRecord> condense(std::vector<SpanRecord> spans, int64_t most) {
  if (std::ssize(spans) <= most) return spans;
  const double step_s = spans.back().start_s + spans.back().duration_s - spans.front().start_s;
  for (int64_t windows = most;; windows /= 2) {
    std::vector<SpanRecord> rows = in_windows(spans, step_s / static_cast<double>(windows));
    if (std::ssize(rows) <= most || windows == 1) return rows;
  }
}

}  // namespace

SpanRecords::SpanRecords(Transport& transport, Recorder& recorder, int64_t micro_batches)
    : transport_(transport), recorder_(recorder), micro_batches_(micro_batches) {}

void SpanRecords::note_operations(const GradientSync& sync, int64_t first_bucket) {
  for (int64_t i = 0; const OperationTimes& times : sync.times()) {
    const int64_t bucket = times.bucket < 0 ? i : times.bucket;
    operations_.push_back({times.ready_s, times.end_s,
                           times.operation != nullptr ? times.operation : sync.operation(),
                           first_bucket < 0 ? -1 : first_bucket + bucket});
    ++i;
  }
}

void SpanRecords::record(int64_t step, bool is_worker) {
  std::ranges::stable_sort(operations_, {}, &Awaited::end_s);
  for (const SpanRecord& row : records_of(Stream::compute, step)) {
    if (is_worker || row.activity.text() == "update") recorder_.add_span(row);
  }
  for (const SpanRecord& row : records_of(Stream::communication, step)) {
    if (row.activity.text() == "serve") recorder_.add_span(row);
  }
  operations_.clear();
}

std::vector<SpanRecord> SpanRecords::records_of(Stream stream, int64_t step) const {
  std::vector<SpanRecord> rows;
  for (const Span& span : transport_.spans().spans(stream)) {
    const Task& task = span.task;
    const bool is_for_gradients = task.activity == Activity::wait && task.operation.empty();
    const Awaited* awaited = is_for_gradients ? awaited_in(span) : nullptr;
    rows.push_back(
        {.step = step,
         .rank = recorder_.rank(),
         .micro_batch = task.micro_batch,
         .bucket = awaited != nullptr ? awaited->bucket : -1,
         .layer = task.layer,
         .peer = task.peer,
         .start_s = recorder_.aligned(span.start_s),
         .duration_s = span.end_s - span.start_s,
         .activity = ShortLabel(name_of(task.activity)),
         .pass = ShortLabel(task.pass == Activity::other ? "" : name_of(task.pass)),
         .operation = ShortLabel(awaited != nullptr ? awaited->operation : task.operation)});
  }
  const int64_t most = most_rows_for(transport_, micro_batches_, rows);
  return condense(std::move(rows), most);
}

// The last operation that ended during the wait, or else the next to end of those under way.
const SpanRecords::Awaited* SpanRecords::awaited_in(const Span& wait) const {
  constexpr double kRoundingS = 1e-9;
  const auto later =
      std::ranges::upper_bound(operations_, wait.end_s + kRoundingS, {}, &Awaited::end_s);
  if (later != operations_.begin() && std::prev(later)->end_s > wait.start_s)
    return &*std::prev(later);
  const auto open = std::find_if(later, operations_.end(), [&](const Awaited& operation) {
    return operation.ready_s <= wait.end_s;
  });
  return open == operations_.end() ? nullptr : &*open;
}

}  // namespace synclab
