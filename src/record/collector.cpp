#include "record/collector.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/host.h"

namespace synclab {
namespace {

constexpr double kFlushS = 2;

// So many records bring a flush as much nearer as that time does, which bounds their memory.
constexpr double kRecordsPerFlush = 40'000;

// The dispatch and the combine, with their whole durations.
std::array<OperationRecord, 2> operations_of(const ExchangeRecord& record) {
  const OperationRecord dispatch{.id = record.id,
                                 .step = record.step,
                                 .rank = record.rank,
                                 .participants = record.participants,
                                 .bucket = -1,
                                 .layer = record.layer,
                                 .bytes = record.logical_bytes,
                                 .start_s = record.start_s,
                                 .transfer_s = record.counts_s + record.dispatch_s,
                                 .operation = Label("dispatch"),
                                 .algorithm = record.exchange,
                                 .pass = record.pass,
                                 .parallelism = Label("expert")};
  OperationRecord combine = dispatch;
  combine.id += 1;
  combine.start_s = record.combine_start_s;
  combine.transfer_s = record.combine_s;
  combine.operation = Label("combine");
  return {dispatch, combine};
}

// An early rank does its waiting in the counts, or where there are none, in the dispatch.
void take_out_skews(ExchangeRecord& record, double last_start_s, double last_combine_s) {
  record.skew_s = std::min(last_start_s - record.start_s, record.counts_s + record.dispatch_s);
  const double in_counts_s = std::min(record.skew_s, record.counts_s);
  record.counts_s -= in_counts_s;
  record.dispatch_s = std::max(0.0, record.dispatch_s - (record.skew_s - in_counts_s));
  record.combine_skew_s = std::min(last_combine_s - record.combine_start_s, record.combine_s);
  record.combine_s -= record.combine_skew_s;
  if (record.dispatch_s == 0) return;
  record.inside_node_gbs = static_cast<double>(record.inside_node_bytes) / record.dispatch_s / 1e9;
  record.cross_node_gbs = static_cast<double>(record.cross_node_bytes) / record.dispatch_s / 1e9;
}

}  // namespace

Collector::Collector(const std::filesystem::path& path, bool overwrite, const std::string& command,
                     const std::string& kind, int ranks)
    : writer_(path, overwrite), messages_(writer_, ranks) {
  set("/", {{"format", "synclab"},
            {"format_version", kFormatVersion},
            {"command", command},
            {"kind", kind},
            {"status", "running"},
            {"ranks", int64_t{ranks}}});
  // A reader finds the same tables however early the run ends.
  if (command == "bench") writer_.append<BenchRecord>({});
  if (command == "train") {
    writer_.append<StepRecord>({});
    writer_.append<SpanRecord>({});
  }
  if (command == "exchange") {
    writer_.append<ExchangeRecord>({});
    writer_.append<ExpertRecord>({});
  }
  writer_.append<OperationRecord>({});
  writer_.append<PortRecord>({});
  writer_.append<LinkLoadRecord>({});
  writer_.append<RankRecord>({});
}

void Collector::add(const Record& record) {
  next_flush_s_ -= kFlushS / kRecordsPerFlush;
  std::visit([this](const auto& kind) { take(kind); }, record);
}

void Collector::add_span(const SpanRecord& span) {
  next_flush_s_ -= kFlushS / kRecordsPerFlush;
  writer_.append(std::span(&span, 1));
}

void Collector::flush() {
  constexpr double kMostShareOfTime = 0.05;
  const double start_s = monotonic_s();
  messages_.write_totals();
  writer_.flush();
  next_flush_s_ = start_s + std::max(kFlushS, (monotonic_s() - start_s) / kMostShareOfTime);
}

void Collector::flush_if_due() {
  if (monotonic_s() >= next_flush_s_) flush();
}

void Collector::close(const std::string& status) {
  for (auto& [step, records] : steps_) write_workers(records);
  for (auto& [id, records] : operations_) {
    for (OperationRecord& record : records) record.transfer_s = kUnknown;
    writer_.append<OperationRecord>(records);
  }
  for (auto& [id, records] : exchanges_) {
    for (ExchangeRecord& record : records)
      record.counts_s = record.dispatch_s = record.combine_s = kUnknown;
    writer_.append<ExchangeRecord>(records);
  }
  exchanges_.clear();
  steps_.clear();
  operations_.clear();
  set("/", {{"status", status}});
  flush();
}

// Under async a step can be complete before the one ahead of it, but rows are written in order.
void Collector::take(const StepRecord& record) {
  steps_[record.step].push_back(record);
  while (!steps_.empty()) {
    std::vector<StepRecord>& records = steps_.begin()->second;
    if (std::ssize(records) < records.front().parts) return;
    complete_step(records);
    steps_.erase(steps_.begin());
  }
}

void Collector::complete_step(std::vector<StepRecord>& records) {
  // In the order of ranks, not of arrival, so that the sums are the same in every run.
  std::ranges::stable_sort(records, {}, &StepRecord::rank);
  double squares = 0;
  double losses = 0;
  double samples = 0;
  for (const StepRecord& part : records) {
    squares += part.gradient_squares;
    if (part.samples <= 0 || part.late != 0) continue;
    losses += part.loss * static_cast<double>(part.samples);
    samples += static_cast<double>(part.samples);
  }
  latest_loss_ = losses / samples;
  for (StepRecord& part : records) {
    part.reported = 1;
    part.batch_loss = latest_loss_;
    part.grad_norm = std::sqrt(squares);
  }
  write_workers(records);
}

void Collector::take(const OperationRecord& record) {
  std::vector<OperationRecord>& records = operations_[record.id];
  records.push_back(record);
  if (std::ssize(records) < record.participants) return;

  std::ranges::sort(records, {}, &OperationRecord::rank);
  const double awaited_s = awaited_arrival_s(records);
  for (OperationRecord& part : records) {
    part.skew_s = std::max(0.0, std::min(awaited_s - part.start_s, part.transfer_s));
    part.transfer_s -= part.skew_s;
    if (part.transfer_s > 0 && part.participants > 1) {
      part.algbw_gbs = static_cast<double>(part.bytes) / part.transfer_s / 1e9;
    }
  }
  writer_.append<OperationRecord>(records);
  operations_.erase(record.id);
}

double Collector::awaited_arrival_s(const std::vector<OperationRecord>& records) {
  constexpr double kNone = -std::numeric_limits<double>::infinity();
  const OperationRecord& last = *std::ranges::max_element(records, {}, &OperationRecord::start_s);
  if (last.lag == 0) return last.start_s;
  if (last.lag < 0) return kNone;
  last_arrivals_s_[last.id] = last.start_s;
  const auto awaited = last_arrivals_s_.extract(last.id - last.lag);
  return awaited ? awaited.mapped() : kNone;
}

void Collector::take(const BenchRecord& record) {
  wrong_results_ += record.wrong;
  writer_.append(std::span(&record, 1));
}

void Collector::take(const ExchangeRecord& record) {
  wrong_results_ += record.wrong;
  for (const OperationRecord& operation : operations_of(record)) take(operation);
  std::vector<ExchangeRecord>& records = exchanges_[record.id];
  records.push_back(record);
  if (std::ssize(records) < record.participants) return;

  std::ranges::sort(records, {}, &ExchangeRecord::rank);
  const auto latest = [&](double ExchangeRecord::*time) {
    return std::ranges::max(records, {}, time).*time;
  };
  const double last_start_s = latest(&ExchangeRecord::start_s);
  const double last_combine_s = latest(&ExchangeRecord::combine_start_s);
  for (ExchangeRecord& part : records) take_out_skews(part, last_start_s, last_combine_s);
  writer_.append<ExchangeRecord>(records);
  exchanges_.erase(record.id);
}

void Collector::take(const ExpertRecord& record) {
  const auto [entry, is_new] =
      experts_.try_emplace({record.step, record.layer, record.expert}, record);
  ExpertRecord& sum = entry->second;
  if (!is_new) {
    sum.rank = std::min(sum.rank, record.rank);
    sum.routed += record.routed;
    sum.dropped += record.dropped;
  }
  if (--sum.awaited > 0) return;
  writer_.append<ExpertRecord>({&sum, 1});
  experts_.erase(entry);
}

void Collector::write_workers(std::vector<StepRecord>& records) {
  std::erase_if(records, [](const StepRecord& record) { return record.samples < 0; });
  writer_.append<StepRecord>(records);
}

}  // namespace synclab
