// Rank 0's end of recording: joins the ranks' records of one step or operation, which gives the
// batch's loss, the gradient norm and the skew, and hands finished rows to the writer.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "record/message_analysis.h"
#include "record/records.h"
#include "record/result_writer.h"

namespace synclab {

class Collector {
 public:
  // `command` and `kind` go into the file's root attributes.
  Collector(const std::filesystem::path& path, bool overwrite, const std::string& command,
            const std::string& kind, int ranks);

  const std::filesystem::path& path() const { return writer_.path(); }
  void set(const std::string& group, const Attributes& attributes) {
    writer_.set(group, attributes);
  }
  void add(const Record& record);
  void add_span(const SpanRecord& span);
  void add_held_out(const HeldOutRecord& record) { writer_.append(std::span(&record, 1)); }

  // Of the latest step that all ranks have reported; NaN before the first.
  double latest_loss() const { return latest_loss_; }

  // Elements or tokens that a benchmark found wrong.
  int64_t wrong_results() const { return wrong_results_; }

  MessageAnalysis& messages() { return messages_; }

  void flush();

  // Every few seconds of real time, and more rarely if that is slow.
  void flush_if_due();

  // Also writes the records that still lack their partners, with NaN for what those would give.
  void close(const std::string& status);

 private:
  void take(const StepRecord& record);
  void take(const UpdateRecord& record) { writer_.append(std::span(&record, 1)); }
  void take(const OperationRecord& record);
  void take(const MessageEnd& end) { messages_.add(end); }
  void take(const RoundEnd& mark) { messages_.add(mark); }
  void take(const BenchRecord& record);
  void take(const ExchangeRecord& record);
  void take(const ExpertRecord& record);
  void take(const RouteRecord& record) { writer_.append(std::span(&record, 1)); }
  void take(const RankRecord& record) { writer_.append(std::span(&record, 1)); }
  void take(const MemoryRecord& record) { writer_.append(std::span(&record, 1)); }
  void complete_step(std::vector<StepRecord>& records);
  double awaited_arrival_s(const std::vector<OperationRecord>& records);
  void write_workers(std::vector<StepRecord>& records);

  ResultWriter writer_;
  std::map<int64_t, std::vector<StepRecord>> steps_;
  std::map<int64_t, std::vector<OperationRecord>> operations_;
  std::map<int64_t, std::vector<ExchangeRecord>> exchanges_;
  std::map<std::array<int64_t, 3>, ExpertRecord> experts_;  // by step, layer and expert
  std::map<int64_t, double> last_arrivals_s_;  // by id, while a later operation may lag behind it
  MessageAnalysis messages_;
  double next_flush_s_ = 0;
  double latest_loss_ = kUnknown;
  int64_t wrong_results_ = 0;
};

}  // namespace synclab
