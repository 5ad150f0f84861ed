#include "record/late_rank.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <utility>

#include "record/hdf5_file.h"

namespace synclab {
namespace {

constexpr double kInfinite = std::numeric_limits<double>::infinity();

class Stages {
 public:
  explicit Stages(const Summary& run)
      : workers_(static_cast<int>(run.root.integer("workers"))),
        stages_(static_cast<int>(std::max<int64_t>(1, run.config.integer("pipeline-parallel")))),
        layers_(run.config.integer("layers")),
        output_share_(run.root.real("output_flops_per_sample") / run.root.real("flops_per_sample")),
        has_like_layers_(output_share_ > 0 && run.config.integer("experts") == 0) {}

  // `own_s` is by worker. Returns the largest excess, and whose it is.
  std::pair<double, int> slowest(const std::vector<double>& own_s) const {
    std::vector<double> least_s(stages_, kInfinite);
    for (int worker = 0; worker < std::ssize(own_s); ++worker)
      least_s[stage_of(worker)] = std::min(least_s[stage_of(worker)], own_s[worker]);
    double layer_s = kInfinite;
    for (int stage = 0; has_like_layers_ && stage < stages_; ++stage)
      layer_s = std::min(layer_s, least_s[stage] / layers_of(stage));

    std::pair<double, int> most;
    for (int worker = 0; worker < std::ssize(own_s); ++worker) {
      const int stage = stage_of(worker);
      const double due_s =
          std::fmin(least_s[stage], layer_s * (layers_of(stage) + tables_of(stage)));
      most = std::max(most, {own_s[worker] - due_s, worker});
    }
    return most;
  }

 private:
  // A stage's workers are consecutive.
  int stage_of(int worker) const { return worker / (workers_ / stages_); }

  double layers_of(int stage) const {
    return static_cast<double>(Range{0, layers_}.part(stage, stages_).count);
  }

  // At most what the embedding or the output layer costs, in layers: twice the output's share of
  // the FLOPs, since the loss and the update add to its products.
  double tables_of(int stage) const {
    if (stage > 0 && stage + 1 < stages_) return 0;
    return 2 * output_share_ / (1 - output_share_) * static_cast<double>(layers_);
  }

  int workers_;
  int stages_;
  int64_t layers_;
  double output_share_;
  bool has_like_layers_;
};

}  // namespace

Arrivals find_slow_workers(const Hdf5File& file, const Summary& run, Range steps) {
  // A rank whose experts have more tokens has a verdict of its own. Reused times hide their share.
  if (run.root.integer("reused_times") != 0 && run.config.integer("experts") > 0 &&
      run.config.text("routing") != "balanced") {
    return {};
  }
  std::map<std::pair<int64_t, int64_t>, double> experts_s;
  file.for_each_step<ExchangeRecord>(
      [&](const ExchangeRecord& row) {
        experts_s[{row.step, row.rank}] += row.compute_s;
      },
      {"step", "rank", "compute_s"});

  const Stages stages(run);
  const bool servers_update = run.config.text("sync") == "ps";
  Arrivals arrivals;
  std::vector<int64_t> ranks;
  std::vector<double> own_s;
  file.for_each_step<StepRecord>([&](const StepRecord& row) {
    if (row.step < steps.begin || row.step >= steps.end()) return;
    const auto experts = experts_s.find({row.step, row.rank});
    ranks.push_back(row.rank);
    own_s.push_back(row.compute_s - (servers_update ? row.update_s : 0) -
                    (experts == experts_s.end() ? 0 : experts->second));
    if (std::ssize(ranks) < run.root.integer("workers")) return;
    const auto [excess_s, worker] = stages.slowest(own_s);
    arrivals.add(ranks[worker], excess_s);
    ranks.clear();
    own_s.clear();
  });
  return arrivals;
}

}  // namespace synclab
