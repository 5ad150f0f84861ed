// Fits a network to nccl-tests logs, through the model of NCCL.

#include "collectives/nccl_model/model.h"
#include "core/text.h"
#include "core/units.h"
#include "experiments/commands/calibrate/calibration.h"
#include "experiments/commands/calibrate/search.h"
#include "experiments/networks/presets.h"

namespace synclab {
namespace {

// The most that hardware does each way: a port of 800 Gbit/s, and NVLink by generation.
constexpr double kFastestPort = 100e9;
double fastest_nvlink(double compute_capability) {
  if (compute_capability == 0 || compute_capability >= 10) return 900e9;
  return compute_capability >= 9 ? 450e9 : 300e9;
}

// The preset with the log's GPU. For any other, the A100's links with no profile.
Network start_for(const std::string& gpu, std::vector<std::string>& notes) {
  const std::optional<std::string> preset = first_group(gpu, "(a100|h100|h200|b200)(?![0-9])");
  if (!preset) {
    notes.emplace_back(
        "the log names no GPU that has a profile; add a line 'device = ...' to train on it");
    Network network = find_network("a100");
    network.device = {};
    network.device_memory_bytes = 0;
    return network;
  }
  Network network = find_network(*preset);
  notes.push_back(
      fmt::format("the log names {}, so the device has the profile {}", in_quotes(gpu), *preset));
  if (const auto gigabytes = first_group(gpu, "[^0-9]([0-9]{2,3})gb"))
    network.device_memory_bytes = static_cast<double>(parse_size(*gigabytes + "G"));
  return network;
}

// The logs' runs on one topology, whose rates and latencies can change.
class Runs {
 public:
  Runs(std::span<const NcclLog> logs, const Network& network) : logs_(logs) {
    const int nodes = std::ranges::max(logs, {}, &NcclLog::nodes).nodes;
    topology_.emplace(network, nodes * network.ranks_per_node);
    for (const NcclLog& log : logs) {
      std::vector<int> ranks(log.ranks);
      const int in_node = log.ranks / log.nodes;
      for (int i = 0; i < log.ranks; ++i)
        ranks[i] = i / in_node * network.ranks_per_node + i % in_node;
      models_.emplace_back(*topology_, Group(ranks));
    }
  }

  std::vector<FitPoint> on(const Network& network) {
    const int ranks = topology_->ranks();
    topology_.emplace(network, ranks);
    std::vector<FitPoint> points;
    for (size_t i = 0; i < logs_.size(); ++i) {
      models_[i].move_to(*topology_);
      for (const auto& [bytes, time_s] : logs_[i].timings) {
        points.push_back({bytes, time_s,
                          models_[i].alone_s(Collective::all_reduce, static_cast<double>(bytes)),
                          logs_[i].nodes == 1, logs_[i].ranks});
      }
    }
    return points;
  }

  // The largest sizes count most: they alone show a link's rate apart from any protocol.
  double loss_on(const Network& network) {
    constexpr double kWeightOfLargest = 8;
    const std::vector<FitPoint> points = on(network);
    auto point = points.begin();
    double sum = 0;
    double weights = 0;
    for (const NcclLog& log : logs_) {
      for (const Timing& timing : log.timings) {
        const double weight = timing.bytes > log.timings.back().bytes / 4 ? kWeightOfLargest : 1;
        sum += weight * penalty(point++->predicted_s, timing.time_s);
        weights += weight;
      }
    }
    return sum / weights;
  }

 private:
  std::span<const NcclLog> logs_;
  std::optional<Topology> topology_;
  std::vector<nccl::Model> models_;
};

// Under RDMA a message costs too little to be seen, and that figure would only soak up noise. So
// would the fixed costs inside a node, unless a log has no hop between nodes.
std::vector<Figure> figures_of(Network& n, bool has_one_node) {
  const bool is_tcp = n.host_bytes_per_s > 0;
  std::vector<Figure> figures{
      is_tcp ? Figure{"host-rate", &n.host_bytes_per_s, 1e5, n.port_bytes_per_s * n.ports_per_node}
             : Figure{"port-rate", &n.port_bytes_per_s, 1e5, kFastestPort},
      {"latency", &n.latency_s, 1e-6, 1}};
  if (has_one_node) {
    figures.push_back({"inside-latency", &n.inside_latency_s, 1e-6, 1e-3});
    figures.push_back({"call-cost", &n.call_cost_s, 2e-6, 1e-3});
  }
  if (is_tcp) figures.push_back({"message-cost", &n.message_cost_s, 1e-7, 1e-3});
  if (is_tcp && n.stream_bytes_per_s > 0)
    figures.push_back({"stream-rate", &n.stream_bytes_per_s, 1e5, kFastestPort});
  if (n.inside_bytes_per_s > 0)
    figures.push_back({"inside-rate", &n.inside_bytes_per_s, 1e8,
                       fastest_nvlink(n.device.profile.compute_capability)});
  if (n.inside_bytes_per_s == 0 && n.pcie_bytes_per_s > 0)
    figures.push_back({"pcie-rate", &n.pcie_bytes_per_s, 1e8, 128e9});
  return figures;
}

// A figure is undecided if the others can make up for half as much again of it, or a third less.
bool is_decided(Runs& runs, const Network& fitted, bool has_one_node, size_t index) {
  constexpr double kNoticeable = 0.003;  // of the mean error
  const double best = runs.loss_on(fitted);
  for (const double factor : {1.5, 1 / 1.5}) {
    Network network = fitted;
    std::vector<Figure> others = figures_of(network, has_one_node);
    *others[index].value *= factor;
    others.erase(others.begin() + static_cast<ptrdiff_t>(index));
    if (minimise(others, [&] { return runs.loss_on(network); }) < best + kNoticeable) return false;
  }
  return true;
}

}  // namespace

Fit fit_logs(std::span<const NcclLog> logs, const std::optional<Network>& given) {
  Fit fit;
  int in_node = 1;
  for (const NcclLog& log : logs) {
    if (log.ranks % log.nodes != 0) {
      refuse("a log has {} ranks on {} nodes; calibrate on a run with as many on each", log.ranks,
             log.nodes);
    }
    if (log.gpu != logs[0].gpu && !log.gpu.empty() && !logs[0].gpu.empty())
      refuse("the logs are of {} and of {}; give those of one cluster", in_quotes(logs[0].gpu),
             in_quotes(log.gpu));
    in_node = std::max(in_node, log.ranks / log.nodes);
    fit.assumptions.insert(fit.assumptions.end(), log.notes.begin(), log.notes.end());
  }
  Network& network = fit.network = given ? *given : start_for(logs[0].gpu, fit.assumptions);
  network.description = "fitted to nccl-tests through the model of NCCL";
  if (given && network.ranks_per_node < in_node) {
    refuse("a log has {} ranks a node, and the network only {}; use --set ranks-per-node={}",
           in_node, network.ranks_per_node, in_node);
  }
  if (!given) network.ranks_per_node = network.ports_per_node = in_node;
  if (!given && in_node > 1 && std::ranges::max(logs, {}, &NcclLog::nodes).nodes > 1) {
    fit.assumptions.emplace_back(
        "a log shows only what a node's ports carry together, so each rank is given one; if that "
        "is not so, start from a --network that has the right ports-per-node");
  }

  // A figure that the logs leave open stays near its start.
  constexpr double kPull = 0.002;
  Runs runs(logs, network);
  const bool has_one_node = std::ranges::min(logs, {}, &NcclLog::nodes).nodes == 1;
  const std::vector<Figure> figures = figures_of(network, has_one_node);
  std::vector<double> starts;
  starts.reserve(figures.size());
  for (const Figure& figure : figures)
    starts.push_back(std::clamp(*figure.value, figure.least, figure.most));
  const auto loss = [&] {
    double pull = 0;
    for (size_t i = 0; i < figures.size(); ++i)
      pull += kPull * std::abs(std::log(*figures[i].value / starts[i]));
    return runs.loss_on(network) + pull;
  };
  // The ports come first, or a slow network could be blamed on the links inside a node.
  minimise(std::span(figures).first(2), loss);
  minimise(figures, loss);

  for (const Figure& figure : figures) *figure.value = rounded(*figure.value);
  for (size_t i = 0; i < figures.size(); ++i) {
    if (*figures[i].value >= figures[i].most) {
      fit.assumptions.push_back(
          fmt::format("{} is held to the most that hardware does", figures[i].key));
    }
    if (!is_decided(runs, network, has_one_node, i)) fit.undecided.emplace_back(figures[i].key);
  }
  if (!has_one_node) fit.undecided.insert(fit.undecided.end(), {"inside-latency", "call-cost"});
  if (!fit.undecided.empty()) {
    fit.assumptions.push_back(
        fmt::format("the logs could not decide {}; of the values that fit, these are nearest to "
                    "{}. Logs on one node and on several, from 8 bytes to 1G, decide more",
                    join(fit.undecided, ", "), given ? "those of --network" : "the preset's"));
  }
  fit.points = runs.on(network);
  return fit;
}

}  // namespace synclab
