// The figures of token exchanges, from /exchange and /experts.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "record/hdf5_file.h"
#include "record/summary/summary.h"

namespace synclab {
namespace {

using R = ExchangeRecord;

// A rank or an expert with this much more than the mean is hot.
constexpr double kHot = 1.25;

// One step's records by rank, with the parts added up.
using Ranks = std::map<int64_t, R>;

void add_part(R& sum, const R& part) {
  for (const auto count : {&R::dropped, &R::routes_received, &R::padding, &R::logical_bytes,
                           &R::inside_node_bytes, &R::cross_node_bytes}) {
    sum.*count += part.*count;
  }
  for (const auto time :
       {&R::skew_s, &R::counts_s, &R::dispatch_s, &R::compute_s, &R::combine_skew_s, &R::combine_s,
        &R::dispatch_packing_s, &R::combine_packing_s}) {
    sum.*time += part.*time;
  }
  if (part.busiest_expert == sum.busiest_expert) {
    sum.busiest_routes += part.busiest_routes;
  } else if (part.busiest_routes > sum.busiest_routes) {
    sum.busiest_expert = part.busiest_expert;
    sum.busiest_routes = part.busiest_routes;
  }
}

// The largest sum of these fields that a rank has.
double slowest(const Ranks& ranks, std::initializer_list<double R::*> times) {
  double most = 0;
  for (const auto& [rank, record] : ranks) {
    double sum = 0;
    for (const auto time : times) sum += record.*time;
    most = std::max(most, sum);
  }
  return most;
}

// What a row's steps have in common.
class ExchangeSeries {
 public:
  void add(const Ranks& ranks) {
    const double counts_s = slowest(ranks, {&R::counts_s});
    times_[0].push_back(slowest(
        ranks, {&R::skew_s, &R::counts_s, &R::dispatch_s, &R::combine_skew_s, &R::combine_s}));
    times_[1].push_back(counts_s);
    times_[2].push_back(slowest(ranks, {&R::counts_s, &R::dispatch_s}) - counts_s);
    times_[3].push_back(slowest(ranks, {&R::compute_s}));
    times_[4].push_back(slowest(ranks, {&R::combine_skew_s}));
    times_[5].push_back(slowest(ranks, {&R::combine_s}));
    times_[6].push_back(slowest(ranks, {&R::dispatch_packing_s, &R::combine_packing_s}));

    // Of groups that exchange apart, the one that waits longest counts.
    const auto by = [](auto field) {
      return [=](const auto& entry) { return entry.second.*field; };
    };
    const R& first = std::ranges::max_element(ranks, {}, by(&R::skew_s))->second;
    const auto last = std::ranges::min_element(ranks, {}, [&](const auto& entry) {
      return std::pair(entry.second.id != first.id, entry.second.skew_s);
    });
    arrivals_.add(last->first, first.skew_s);

    double routes = 0;
    for (const auto& [rank, record] : ranks) routes += static_cast<double>(record.routes_received);
    const R& busiest = std::ranges::max_element(ranks, {}, by(&R::routes_received))->second;
    loads_.push_back({busiest.rank, busiest.layer, busiest.participants, busiest.routes_received,
                      busiest.busiest_expert, busiest.busiest_routes,
                      routes / static_cast<double>(ranks.size())});
  }

  void fill_in(ExchangeRow& row, double clock_error_s) {
    const std::array fields{&row.time_s,         &row.counts_s,  &row.dispatch_s, &row.compute_s,
                            &row.combine_skew_s, &row.combine_s, &row.packing_s};
    for (size_t i = 0; i < fields.size(); ++i) *fields[i] = median(times_[i]);
    row.skew_s = arrivals_.median_spread_s();
    row.late_rank = arrivals_.late_rank(row.time_s, clock_error_s);
    std::ranges::sort(loads_, {}, &Load::imbalance);
    row.imbalance = typical().imbalance();
  }

  // In the median step. More than chance would give to a rank, and mostly one expert's doing.
  std::optional<Verdict> blame_expert(ExchangeRow& row, int64_t experts) const {
    const Load& load = typical();
    const double expert_mean = load.mean * static_cast<double>(load.participants) /
                               static_cast<double>(std::max<int64_t>(experts, 1));
    const double heat = static_cast<double>(load.expert_routes) / expert_mean;
    const double excess = static_cast<double>(load.routes) - load.mean;
    if (row.padding > 0) return {};  // every expert gets as many rows, whatever its load
    if (!(row.imbalance >= kHot && heat >= kHot && excess > 4 * std::sqrt(load.mean))) return {};
    row.hot_expert = load.expert;
    return Verdict{
        "hot-expert",
        fmt::format("bound by expert {} of layer {}, which has {:.1f} times the mean load "
                    "and gives rank {} {:.2f} times the mean",
                    load.expert, load.layer, heat, load.rank, row.imbalance),
        "give it replicas with `synclab balance` and --expert-placement"};
  }

 private:
  // Of the rank that received most routes in a step.
  struct Load {
    int64_t rank = 0;
    int64_t layer = 0;
    int64_t participants = 0;
    int64_t routes = 0;
    int64_t expert = 0;  // its busiest
    int64_t expert_routes = 0;
    double mean = 0;  // of all ranks' routes

    double imbalance() const { return mean > 0 ? static_cast<double>(routes) / mean : 1; }
  };

  const Load& typical() const { return loads_[loads_.size() / 2]; }

  std::array<std::vector<double>, 7> times_;
  Arrivals arrivals_;
  std::vector<Load> loads_;
};

void fill_in_counts(ExchangeRow& row, const Ranks& ranks) {
  for (const auto& [rank, record] : ranks) {
    row.routes_received.push_back(record.routes_received);
    row.buffer_bytes.push_back(record.buffer_bytes);
    row.dropped += record.dropped;
    row.padding += record.padding;
    row.logical_bytes += record.logical_bytes;
    row.inside_node_bytes += record.inside_node_bytes;
    row.cross_node_bytes += record.cross_node_bytes;
  }
  if (row.dispatch_s <= 0) return;
  const double scale = 1e-9 / row.dispatch_s / static_cast<double>(ranks.size());
  row.inside_node_gbs = static_cast<double>(row.inside_node_bytes) * scale;
  row.cross_node_gbs = static_cast<double>(row.cross_node_bytes) * scale;
}

// Ends a sentence of advice.
const char* or_fewer_bytes(const Summary& run) {
  const bool is_narrow =
      run.config.text("wire") == "bf16" || run.config.text("precision") == "bf16";
  return is_narrow ? "" : "; --wire bf16 halves the bytes";
}

std::string advice_on(const ExchangeRow& row, const Summary& run, const std::string& bound) {
  if (bound == "latency") {
    return row.exchange == "low-latency" ? "send more tokens at a time"
                                         : "--exchange low-latency needs no counts";
  }
  if (row.padding > 0) return "--exchange direct sends no padding";
  if (row.cross_node_bytes > 0 && row.inside_node_bytes > 0 && row.exchange != "hierarchical") {
    return fmt::format("--exchange hierarchical crosses to each node once{}", or_fewer_bytes(run));
  }
  return fmt::format("a faster link or fewer tokens help{}", or_fewer_bytes(run));
}

Verdict judge_row(const ExchangeRow& row, const Summary& run, const std::optional<Verdict>& hot,
                  const std::optional<Bottleneck>& bottleneck) {
  Verdict verdict = judge({.sync = row.exchange,
                           .shares_cores = run.shares_cores(),
                           .time_s = row.time_s,
                           .exposed_s = row.time_s,
                           .transfer_s = row.transfer_s(),
                           .spread_s = row.skew_s,
                           .late_rank = row.late_rank,
                           .bottleneck = bottleneck,
                           .passes = bottleneck && bottleneck->stands_out() ? 2 : 1});
  if (row.late_rank) return verdict;
  if (hot) return *hot;
  if (verdict.bound == "stragglers" || verdict.bound == "cores") return verdict;
  if (row.packing_s > 0.5 * row.transfer_s()) {
    return {"packing",
            fmt::format("bound by memory: sorting, copying and summing rows take {:.0f}% of it",
                        100 * std::min(1.0, row.packing_s / row.transfer_s())),
            fmt::format("faster memory helps, or on a CPU more --threads{}", or_fewer_bytes(run))};
  }
  verdict.advice =
      bottleneck ? advice_on(row, run, verdict.bound) : "compare with --exchange direct";
  return verdict;
}

struct ExchangeCase {
  ExchangeRow row;
  std::map<int64_t, Ranks> open;  // steps that may get more records
  ExchangeSeries series;
  std::optional<Ranks> shown;
};

// A run that was cut short leaves steps that some ranks never reported.
void close_step(ExchangeCase& timed, const Summary& run, bool is_only_step) {
  const auto step = timed.open.extract(timed.open.begin());
  const Ranks& ranks = step.mapped();
  const bool is_whole = std::ssize(ranks) == run.root.integer("workers") &&
                        std::ranges::none_of(ranks, [](const auto& entry) {
                          return std::isnan(entry.second.skew_s);
                        });
  if (!is_whole || (run.train && step.key() == 0 && !is_only_step)) return;
  timed.series.add(ranks);
  if (run.train || !timed.shown) timed.shown = ranks;
}

}  // namespace

std::vector<ExchangeRow> summarise_exchanges(const Hdf5File& file, const Summary& run) {
  std::map<std::tuple<int64_t, int64_t, bool>, ExchangeCase> cases;
  file.for_each<R>([&](const R& record) {
    ExchangeCase& timed =
        cases[{record.row, run.train ? record.layer : 0, record.pass.text() == "backward"}];
    timed.row.exchange = record.exchange.text();
    timed.row.layer = record.layer;
    timed.row.pass = record.pass.text();
    timed.row.wrong += record.wrong;
    const auto [entry, is_new] = timed.open[record.step].try_emplace(record.rank, record);
    if (!is_new) add_part(entry->second, record);
    // A step is complete once every worker has reported a later one.
    while (timed.open.size() > 1 &&
           std::ssize(std::next(timed.open.begin())->second) == run.root.integer("workers")) {
      close_step(timed, run, false);
    }
  });

  const auto bottlenecks = cases.empty() ? std::map<int64_t, Bottleneck>{} : find_bottlenecks(file);
  std::vector<ExchangeRow> rows;
  for (auto& [key, timed] : cases) {
    while (!timed.open.empty()) close_step(timed, run, timed.open.size() == 1);
    if (!timed.shown) continue;
    ExchangeRow& row = timed.row;
    timed.series.fill_in(row, run.environment.real("clock_error_bound_s"));
    fill_in_counts(row, *timed.shown);
    const auto hot = timed.series.blame_expert(row, run.config.integer("experts"));
    const auto link = bottlenecks.find(std::get<0>(key));
    // In training the links' bytes are those of a whole step, and say nothing about one layer.
    const bool has_link = !run.train && link != bottlenecks.end();
    row.verdict = judge_row(row, run, hot, has_link ? std::optional(link->second) : std::nullopt);
    rows.push_back(row);
  }
  return rows;
}

ExpertSummary summarise_experts(const Hdf5File& file, size_t steps) {
  struct Layer {
    double most = 0;
    double sum = 0;
    double experts = 0;
  };
  ExpertSummary summary{std::vector<double>(steps), std::vector<int64_t>(steps),
                        std::vector<double>(steps), std::vector<double>(steps)};
  std::vector<std::map<int64_t, Layer>> layers(steps);
  const auto has = [&](int64_t step) { return step >= 0 && step < std::ssize(layers); };
  file.for_each_step<ExpertRecord>([&](const ExpertRecord& row) {
    if (!has(row.step)) return;
    Layer& layer = layers[row.step][row.layer];
    const auto tokens = static_cast<double>(row.routed);
    layer = {std::max(layer.most, tokens), layer.sum + tokens, layer.experts + 1};
    summary.dropped[row.step] += row.dropped;
  });
  for (size_t step = 0; step < steps; ++step) {
    double sum = 0;
    for (const auto& [number, layer] : layers[step]) sum += layer.most * layer.experts / layer.sum;
    summary.imbalance[step] = sum / static_cast<double>(layers[step].size());
  }
  const auto add_losses = [&](const R& row) {
    if (!has(row.step) || row.pass.text() != "forward") return;
    summary.aux_loss[row.step] += row.aux_loss;
    summary.z_loss[row.step] += row.z_loss;
  };
  file.for_each_step<R>(add_losses, {"step", "pass", "aux_loss", "z_loss"});
  return summary;
}

void blame_exchanges(const std::vector<ExchangeRow>& rows, const Summary& run, Verdict& verdict) {
  const double step_s = run.train->step_s;
  const double exposed_s = run.train->exposed_s;
  if (rows.empty() || verdict.bound == "late-rank" || verdict.bound == "cores") return;
  double transfer_s = 0;
  double hot_s = 0;  // what the hot ranks have beyond the mean
  const ExchangeRow* hottest = nullptr;
  for (const ExchangeRow& row : rows) {
    if (row.pass == "forward") transfer_s += 2 * row.transfer_s();  // backward meets the gradients
    if (row.verdict.bound != "hot-expert") continue;
    hot_s += (row.transfer_s() + row.compute_s) * (1 - 1 / row.imbalance);
    if (hottest == nullptr || row.imbalance > hottest->imbalance) hottest = &row;
  }
  const bool blames_network =
      verdict.bound != "compute" && verdict.bound != "stragglers" && verdict.bound != "unknown";
  if (hottest != nullptr && hot_s > 0.05 * step_s) {
    verdict = hottest->verdict;
    verdict.advice += ", or balance the router with --aux-loss or --bias-rate";
  } else if (blames_network && transfer_s > 0.5 * exposed_s) {
    verdict.advice = "most of it is tokens: " + advice_on(rows[0], run, verdict.bound);
  }
}

}  // namespace synclab
