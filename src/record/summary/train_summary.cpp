#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <numeric>
#include <utility>

#include "record/hdf5_file.h"
#include "record/summary/summary.h"

namespace synclab {
namespace {

// A stage sums its gradients while another begins the next step, so a few lengths of step can take
// turns. Their median would depend on where the run ends, and there is no noise for it to resist.
bool is_simulated_pipeline_with_replicas(const Summary& run) {
  const int64_t stages = run.config.integer("pipeline-parallel");
  return run.root.text("kind") == "simulated" && stages > 1 &&
         run.root.integer("workers") > stages * run.config.integer("tensor-parallel");
}

// Which steps make the steady state, and how they are summed up.
struct Steady {
  size_t first = 0;  // the steps before it pay for page faults and connections
  size_t end = 0;
  bool uneven = false;  // steps differ by design, so a median would hide some
  bool pooled = false;  // async: workers take the steps' parts as they come

  // Under local steps it holds whole rounds. With too few steps, all have to do.
  Steady(const Summary& run, size_t steps)
      : uneven(run.root.integer("uneven_steps") != 0 || is_simulated_pipeline_with_replicas(run)),
        pooled(run.root.integer("updates_each_push") != 0 ||
               run.config.text("consistency") == "async") {
    const auto period =
        static_cast<size_t>(std::max<int64_t>(1, run.config.integer("local-steps")));
    first = steps >= 2 * period ? period : 0;
    end = steps >= period ? steps / period * period : steps;
    if (run.config.text("sync") != "ps" || run.config.integer("priority") == 0) return;
    // With priority a step ends with the next one's forward pass: the first has two, the last none.
    uneven = steps < 3;
    first = uneven ? 0 : 1;
    end = steps - first;
  }
};

// A figure for each step.
class Series {
 public:
  Series(size_t steps, Steady steady) : values_(steps), steady_(steady) {}

  void add(int64_t step, double value) {
    if (has(step)) values_[step] += value;
  }
  void raise_to(int64_t step, double value) {
    if (has(step)) values_[step] = std::max(values_[step], value);
  }

  double first() const { return values_.empty() ? kUnknown : values_[0]; }
  double sum() const { return std::accumulate(values_.begin(), values_.end(), 0.0); }

  double steady(double share) const { return quantile(steady_values(), share); }
  double typical() const {
    if (!steady_.uneven) return steady(0.5);
    const std::vector<double> values = steady_values();
    return std::reduce(values.begin(), values.end()) / static_cast<double>(values.size());
  }

 private:
  bool has(int64_t step) const { return step >= 0 && step < std::ssize(values_); }

  std::vector<double> steady_values() const {
    const size_t end = std::min(steady_.end, values_.size());
    const size_t first = steady_.first < end ? steady_.first : 0;
    return {values_.begin() + static_cast<int64_t>(first),
            values_.begin() + static_cast<int64_t>(end)};
  }

  std::vector<double> values_;
  Steady steady_;
};

// Of all workers together, from the end of the steps before the steady state to the end of the run.
struct Pace {
  Pace(const Hdf5File& file, Steady steady) {
    double from_s = steady.first > 0 ? 0 : std::numeric_limits<double>::infinity();
    file.for_each_step<StepRecord>([&](const StepRecord& row) {
      if (steady.first == 0) from_s = std::min(from_s, row.start_s);
      if (row.step < int64_t(steady.first) && row.late == 0)
        from_s = std::max(from_s, row.start_s + row.step_s);
    });
    double until_s = from_s;
    double computed = 0;
    double used = 0;
    file.for_each_step<StepRecord>([&](const StepRecord& row) {
      const double end_s = row.start_s + row.step_s;
      if (row.step >= int64_t(steady.end) || row.step < int64_t(steady.first) || row.late != 0)
        return;
      until_s = std::max(until_s, end_s);
      // From a pool, workers did some of the later turns while the slowest was on its first.
      const double part = steady.pooled ? std::clamp((end_s - from_s) / row.step_s, 0.0, 1.0) : 1;
      computed += part * static_cast<double>(row.samples);
      used += row.weight > 0 ? part * static_cast<double>(row.samples) : 0;
    });
    if (!(computed > 0)) return;
    computed_per_s = computed / (until_s - from_s);
    used_per_s = used / (until_s - from_s);
    step_s = (until_s - from_s) / static_cast<double>(steady.end - steady.first);
  }

  double computed_per_s = kUnknown;  // samples
  double used_per_s = kUnknown;
  double step_s = kUnknown;
};

// A worker leaves out steps only after a gradient of its own was dropped.
double dropped_share(const Hdf5File& file, size_t steps, double batch) {
  bool drops = false;
  double used = 0;
  file.for_each_step<StepRecord>(
      [&](const StepRecord& row) {
        if (row.step >= int64_t(steps)) return;
        drops = drops || row.weight == 0;
        used += row.weight > 0 ? static_cast<double>(row.samples) : 0;
      },
      {"step", "samples", "weight"});
  return drops ? 1 - used / (batch * static_cast<double>(steps)) : 0;
}

// Returns the samples a second at the pace of step_s, so that tokens a second and MFU agree with
// it.
double add_pace(const Hdf5File& file, const Summary& run, Steady steady, double batch,
                double typical_s, TrainSummary& summary) {
  const Pace whole(file, steady);
  summary.samples_per_s = whole.used_per_s;
  summary.step_s = steady.uneven ? batch / whole.computed_per_s : typical_s;
  if (run.root.integer("backup_workers") > 0) summary.step_s = whole.step_s;
  summary.dropped_share = dropped_share(file, summary.loss.size(), batch);
  return summary.dropped_share > 0 ? whole.used_per_s : batch / summary.step_s;
}

void add_staleness(const Hdf5File& file, TrainSummary& summary) {
  double sum = 0;
  int64_t updates = 0;
  file.for_each<UpdateRecord>([&](const UpdateRecord& row) {
    sum += static_cast<double>(row.staleness);
    ++updates;
    summary.staleness_max = std::max(summary.staleness_max, row.staleness);
  });
  summary.staleness_mean = updates > 0 ? sum / static_cast<double>(updates) : 0;
}

// Whether the late rank's samples beyond the fewest can account for its lateness.
bool is_late_by_its_share(const Hdf5File& file, const TrainSummary& train) {
  double its = 0;
  double fewest = std::numeric_limits<double>::infinity();
  file.for_each_step<StepRecord>([&](const StepRecord& row) {
    fewest = std::min(fewest, static_cast<double>(row.samples));
    if (row.rank == train.late_rank) its = static_cast<double>(row.samples);
  });
  return train.late_s * its < train.step_s * (its - fewest);
}

Verdict judge_training(const Hdf5File& file, const Summary& run, const TrainSummary& train,
                       int64_t buckets) {
  Evidence evidence{
      run.config.text("sync"), true,         run.shares_cores(), train.step_s, train.exposed_s,
      train.transfer_s,        train.late_s, train.late_rank};
  if (const auto bottlenecks = find_bottlenecks(file); bottlenecks.contains(0))
    evidence.bottleneck = bottlenecks.at(0);
  if (const auto slower = find_bottlenecks(file, true); slower.contains(0))
    evidence.slower_link = slower.at(0);
  evidence.bubble_s = train.bubble_s;
  evidence.has_one_bucket = buckets == 1;
  evidence.late_by_its_share = train.late_rank && is_late_by_its_share(file, train);
  return judge_run(evidence, run, evidence.sync);
}

bool syncs_only_gradients(const Summary& run) {
  const int64_t islands = run.config.integer("islands");
  if (islands > 0 && islands < run.root.integer("workers")) return false;
  return std::max({run.config.integer("expert-parallel"), run.config.integer("tensor-parallel"),
                   run.config.integer("pipeline-parallel"), run.config.integer("zero")}) <= 1;
}

double most_bytes_sent(const Hdf5File& file) {
  std::map<int64_t, int64_t> by_rank;
  int64_t most = 0;
  file.for_each<TrafficRecord>(
      [&](const TrafficRecord& pair) { most = std::max(most, by_rank[pair.src] += pair.bytes); });
  return static_cast<double>(most);
}

// A program on the library also sends before and after its steps. Those are row 0 of /ports, from
// the second on.
double most_bytes_sent_in_steps(const Hdf5File& file) {
  std::map<int64_t, double> by_rank;
  double most = 0;
  file.for_each<PortRecord>([&](const PortRecord& port) {
    if (port.row == 0 && port.direction.text() == "outbound")
      most = std::max(most, by_rank[port.rank] += port.bytes);
  });
  return std::round(most);
}

}  // namespace

TrainSummary summarise_training(const Hdf5File& file, const Summary& run) {
  TrainSummary summary{.first_step = run.root.integer("first_step")};
  double batch = 0;
  file.for_each_step<StepRecord>([&](const StepRecord& row) {
    if (row.step == 0) batch += static_cast<double>(row.samples);
    if (row.step != std::ssize(summary.loss) || row.reported == 0) return;
    summary.loss.push_back(row.batch_loss);
    summary.grad_norm.push_back(row.grad_norm);
  });
  const size_t steps = summary.loss.size();
  const auto workers = static_cast<double>(run.awaited_workers());

  const Steady steady(run, steps);
  summary.steady_steps = {static_cast<int64_t>(steady.first),
                          static_cast<int64_t>(steady.end - steady.first)};
  summary.is_pace = steady.uneven;
  Series slowest(steps, steady);
  Series compute = slowest;
  Series exposed = slowest;
  Series bubble = slowest;
  Series launch = slowest;
  Series staging = slowest;
  Series encode = slowest;
  file.for_each_step<StepRecord>([&](const StepRecord& row) {
    if (row.late != 0) return;
    slowest.raise_to(row.step, row.step_s);
    compute.add(row.step, row.compute_s / workers);
    exposed.add(row.step, row.exposed_s / workers);
    bubble.add(row.step, row.bubble_s / workers);
    launch.add(row.step, row.launch_s / workers);
    staging.add(row.step, row.staging_s / workers);
    encode.add(row.step, row.encode_s / workers);
  });
  summary.first_step_s = slowest.first();
  const double pace = add_pace(file, run, steady, batch, slowest.typical(), summary);
  if (run.environment.text("data") != "none")
    summary.tokens_per_s = pace * static_cast<double>(run.config.integer("seq"));
  const double share = run.root.real("flops_per_sample") / run.root.real("peak_flops_per_s");
  if (std::isfinite(share) && share > 0) summary.mfu = pace * share;
  summary.step_p95_s = slowest.steady(0.95);
  summary.step_p99_s = slowest.steady(0.99);
  summary.compute_s = compute.typical();
  summary.exposed_s = exposed.typical();
  summary.bubble_s = bubble.typical();
  summary.launch_s = launch.typical();
  summary.staging_s = staging.typical();
  summary.encode_s = encode.typical();
  file.for_each<HeldOutRecord>([&](const HeldOutRecord& row) { summary.held_out.push_back(row); });

  // A run that was cut short may lack the last step's operations.
  const bool complete = run.root.text("status") == "complete";
  Series skew(complete || steps == 0 ? steps : steps - 1, steady);
  Series transfer = skew;
  int64_t buckets = 0;
  const auto add_times = [&](const OperationRecord& row) {
    buckets = std::max(buckets, row.bucket + 1);
    if (row.layer >= 0 && row.participants == 1) return;  // tokens that stay where they are
    skew.add(row.step, row.skew_s / workers);
    transfer.add(row.step, row.transfer_s / workers);
  };
  file.for_each_step<OperationRecord>(
      add_times, {"step", "participants", "bucket", "layer", "skew_s", "transfer_s"});
  summary.skew_s = skew.typical();
  summary.transfer_s = transfer.typical();
  if (run.root.integer("ranks") > 1 && syncs_only_gradients(run) && !run.is_of_library()) {
    const auto bytes = static_cast<double>(run.root.integer("parameters") * sizeof(float));
    const auto period =
        static_cast<double>(std::max<int64_t>(1, run.config.integer("local-steps")));
    summary.algbw_gbs = bytes / period / summary.transfer_s / 1e9;
  }
  if (complete && steps > 0 && run.root.integer("traffic_counted") != 0) {
    summary.bytes_sent_per_step =
        run.is_of_library() ? most_bytes_sent_in_steps(file) / static_cast<double>(steps - 1)
                            : most_bytes_sent(file) / static_cast<double>(steps);
  }

  add_staleness(file, summary);

  // Under async nobody waits for anybody.
  const auto end = static_cast<int64_t>(steady.pooled ? 0 : steps);
  const int64_t first = end > 1 ? 1 : 0;
  const auto [arrivals, left_out_s] = find_slow_workers(file, run, {first, end - first});
  summary.late_s = arrivals.median_spread_s();
  summary.late_rank =
      arrivals.late_rank(summary.step_s - left_out_s, run.environment.real("clock_error_bound_s"));
  summary.verdict = judge_training(file, run, summary, buckets);

  file.for_each<MemoryRecord>([&](const MemoryUse& row) {
    if (row.total() > summary.memory.total()) summary.memory = row;
  });
  std::map<int64_t, std::string> checksums;
  file.for_each<RankRecord>([&](const RankRecord& row) {
    if (!row.checksum.text().empty()) checksums[row.rank] = row.checksum.text();
    summary.pss_bytes = std::max(summary.pss_bytes, row.pss_bytes);
    summary.recording_share = std::fmax(summary.recording_share, row.recording_s / slowest.sum());
  });
  for (const auto& [rank, checksum] : checksums) summary.checksums.push_back(checksum);
  return summary;
}

}  // namespace synclab
