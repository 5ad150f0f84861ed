#include "experiments/commands/explain/windows.h"

#include <algorithm>
#include <limits>

#include "core/error.h"
#include "core/text.h"
#include "core/units.h"
#include "record/hdf5_file.h"

namespace synclab::explain {
namespace {

// One step, iteration or call, as the rank saw it that took longest.
struct Sample {
  int64_t step = 0;
  double time_s = -1;
  std::vector<Window> windows;
};

class Samples {
 public:
  void offer(int64_t key, Sample sample) {
    if (sample.time_s > slowest_[key].time_s) slowest_[key] = std::move(sample);
  }

  // The one in the middle, or the two with half the weight each.
  std::set<int64_t> take_median(History& history) const {
    std::vector<const Sample*> sorted;
    sorted.reserve(slowest_.size());
    for (const auto& [key, sample] : slowest_) sorted.push_back(&sample);
    std::ranges::stable_sort(sorted, {}, &Sample::time_s);
    const std::set<size_t> middle{(sorted.size() - 1) / 2, sorted.size() / 2};
    std::set<int64_t> steps;
    for (const size_t place : middle) {
      const Sample& sample = *sorted.at(place);
      for (Window window : sample.windows) {
        window.weight = 1 / static_cast<double>(middle.size());
        history.windows.push_back(window);
      }
      history.rounds = {sample.step, 1};
      steps.insert(sample.step);
    }
    return steps;
  }

 private:
  std::map<int64_t, Sample> slowest_;
};

Sample sample_of(int64_t step, int64_t rank, double start_s, double time_s) {
  return {step, time_s, {{static_cast<int>(rank), start_s, start_s + time_s}}};
}

std::set<int64_t> all_of(Range steps) {
  std::set<int64_t> all;
  for (int64_t step = steps.begin; step < steps.end(); ++step) all.insert(step);
  return all;
}

std::set<int64_t> median_step(const Hdf5File& file, Range steady, History& history) {
  Samples samples;
  file.for_each_step<StepRecord>([&](const StepRecord& row) {
    if (row.step >= steady.begin && row.step < steady.end() && row.late == 0)
      samples.offer(row.step, sample_of(row.step, row.rank, row.start_s, row.step_s));
  });
  std::set<int64_t> steps;
  for (const int64_t step : samples.take_median(history)) steps.merge(all_of({step - 1, 3}));
  return steps;
}

// From the end of the steps before the steady ones to the end of those. Under async that time
// holds no whole number of steps.
std::set<int64_t> steady_steps(const Hdf5File& file, const Summary& run, History& history) {
  const Range steady = history.rounds = run.train->steady_steps;
  Window all{.from_s = steady.begin > 0 ? 0 : std::numeric_limits<double>::infinity()};
  file.for_each_step<StepRecord>([&](const StepRecord& row) {
    const double end_s = row.start_s + row.step_s;
    if (steady.begin == 0) all.from_s = std::min(all.from_s, row.start_s);
    if (row.late != 0 || row.step >= steady.end()) return;
    if (row.step < steady.begin) all.from_s = std::max(all.from_s, end_s);
    if (row.step < steady.begin || end_s <= all.until_s) return;
    all.until_s = end_s;
    all.rank = static_cast<int>(row.rank);
  });
  const bool is_pooled =
      run.root.integer("updates_each_push") != 0 || run.config.text("consistency") == "async";
  all.weight = is_pooled ? history.step_s / (all.until_s - all.from_s)
                         : 1 / static_cast<double>(steady.count);
  history.windows = {all};
  return all_of({0, steady.end() + 1});
}

std::set<int64_t> median_iteration(const Hdf5File& file, const Summary& run, History& history) {
  const BenchRow& chosen = chosen_bench_row(run);
  const std::string collective = run.config.text("collective");
  history.subject =
      fmt::format("one {} of {} by {}", collective.empty() ? "all-reduce" : collective,
                  format_size(chosen.bytes), chosen.sync);
  Samples samples;
  file.for_each<BenchRecord>([&](const BenchRecord& row) {
    if (row.bytes != chosen.bytes || row.sync.text() != chosen.sync || row.worker == 0) return;
    history.links_row = row.row;
    samples.offer(row.iteration, sample_of(row.iteration, row.rank, row.start_s, row.time_s));
  });
  return samples.take_median(history);
}

// An exchange's time leaves out the rank's own experts.
std::set<int64_t> median_exchange(const Hdf5File& file, const Summary& run, History& history) {
  const std::string& name = chosen_exchange_row(run).exchange;
  history.subject = fmt::format("one dispatch and combine by {}", name);
  Samples samples;
  file.for_each<ExchangeRecord>([&](const ExchangeRecord& row) {
    const double there_s = row.skew_s + row.counts_s + row.dispatch_s;
    const double back_s = row.combine_skew_s + row.combine_s;
    if (row.exchange.text() != name || std::isnan(there_s + back_s)) return;
    history.links_row = row.row;
    const auto rank = static_cast<int>(row.rank);
    samples.offer(row.step, {row.step,
                             there_s + back_s,
                             {{rank, row.start_s, row.start_s + there_s},
                              {rank, row.combine_start_s, row.combine_start_s + back_s}}});
  });
  return samples.take_median(history);
}

const OperationRow& costliest_calls(const Summary& run) {
  return *std::ranges::max_element(run.operations, {}, [](const OperationRow& row) {
    return row.time_s * static_cast<double>(row.calls);
  });
}

std::set<int64_t> median_call(const Hdf5File& file, const Summary& run, History& history) {
  const OperationRow& chosen = costliest_calls(run);
  history.subject = fmt::format("one {} of {} by {}", chosen.operation, format_size(chosen.bytes),
                                chosen.algorithm);
  Samples samples;
  int64_t calls = 0;
  int64_t rounds = 0;
  file.for_each<OperationRecord>([&](const OperationRecord& row) {
    rounds = std::max(rounds, row.step + 1);
    if (row.operation.text() != chosen.operation || row.algorithm.text() != chosen.algorithm ||
        row.bytes != chosen.bytes || row.participants != chosen.ranks || std::isnan(row.transfer_s))
      return;
    samples.offer(calls++, sample_of(row.step, row.rank, row.start_s, row.skew_s + row.transfer_s));
  });
  samples.take_median(history);
  history.is_of_calls = true;
  return all_of(history.rounds = {0, rounds});
}

}  // namespace

const BenchRow& chosen_bench_row(const Summary& run) {
  return *std::ranges::min_element(
      run.bench, {}, [](const BenchRow& row) { return std::pair(-row.bytes, row.time_s); });
}

const ExchangeRow& chosen_exchange_row(const Summary& run) {
  return *std::ranges::min_element(run.exchanges, {}, &ExchangeRow::time_s);
}

double time_of(const Summary& run) {
  double time_s = kUnknown;
  if (run.train) {
    time_s = run.train->step_s;
  } else if (!run.bench.empty()) {
    time_s = chosen_bench_row(run).time_s;
  } else if (!run.exchanges.empty()) {
    time_s = chosen_exchange_row(run).time_s;
  } else if (!run.operations.empty()) {
    time_s = costliest_calls(run).time_s;
  }
  if (!std::isfinite(time_s)) {
    refuse("{} has no completed step or iteration to explain; `synclab show` tells how it ended",
           in_quotes(run.path));
  }
  return time_s;
}

std::set<int64_t> choose_windows(const Hdf5File& file, const Summary& run, History& history) {
  history.step_s = time_of(run);
  if (run.train) {
    history.subject = "a step";
    return run.train->is_pace ? steady_steps(file, run, history)
                              : median_step(file, run.train->steady_steps, history);
  }
  if (!run.bench.empty()) return median_iteration(file, run, history);
  return run.exchanges.empty() ? median_call(file, run, history)
                               : median_exchange(file, run, history);
}

}  // namespace synclab::explain
