#include "experiments/commands/commands.h"

#include <algorithm>
#include <cmath>

#include "core/text.h"
#include "core/units.h"
#include "experiments/commands/sweep/shell_words.h"
#include "experiments/launch/simulator.h"
#include "experiments/launch/stop_signal.h"
#include "experiments/options/hardware_options.h"
#include "experiments/options/parallel_options.h"
#include "experiments/report/json.h"
#include "experiments/report/text_table.h"

namespace synclab::plan {
namespace {

// The ring is tried on every layout, other backends on the best few, and what-ifs on the best rows.
constexpr size_t kLayoutsForAllBackends = 2;
constexpr size_t kRowsWithWhatIfs = 3;

Network with_faster_links(Network network) {
  if (network.inside_bytes_per_s == 0 && network.pcie_bytes_per_s == 0)
    network.inside_bytes_per_s = Network::kMemoryCopyBytesPerS;
  const auto double_links = [](auto& links) {
    for (double* rate :
         {&links.port_bytes_per_s, &links.inside_bytes_per_s, &links.pcie_bytes_per_s,
          &links.uplink_bytes_per_s, &links.site_bytes_per_s})
      *rate *= 2;
  };
  double_links(network);
  for (Override& special : network.overrides) double_links(special);
  return network;
}

// The usual device stays as it is, since the times in a table of layers are those on it.
Network with_faster_devices(Network network, int ranks) {
  network.overrides.insert(network.overrides.begin(),
                           Override{.scope = Override::Scope::rank,
                                    .last = ranks - 1,
                                    .flops_per_s = network.device.flops_per_s,
                                    .memory_bytes_per_s = network.device.memory_bytes_per_s});
  for (Override& special : network.overrides) {
    special.flops_per_s *= 2;
    special.memory_bytes_per_s *= 2;
  }
  return network;
}

// A stage sums its gradients while another begins the next step, and sites end a step at different
// times. There the first step is not like the rest.
const char* steps_for(const Layout& layout, const Topology& topology) {
  const bool steps_overlap = (layout.pipeline > 1 || topology.sites() > 1) && layout.dp_size() > 1;
  return steps_overlap && !layout.reuses_times ? "5" : "1";
}

std::vector<Summary> simulate_layouts(Simulator& simulator, const Question& question,
                                      const std::vector<std::pair<Layout, Words>>& on_networks) {
  std::vector<Words> options;
  options.reserve(on_networks.size());
  for (const auto& [layout, network] : on_networks) {
    options.push_back(joined(joined(joined(network, question.job), layout.words()),
                             {"--steps", steps_for(layout, question.topology), "--reuse-times",
                              layout.reuses_times ? "on" : "off"}));
  }
  std::vector<Summary> runs;
  for (Simulator::Outcome& outcome : simulator.run(options)) {
    if (!outcome.summary) fail("{}", outcome.failure);
    runs.push_back(*std::move(outcome.summary));
  }
  return runs;
}

void add_rows(Rows& rows, Simulator& simulator, const Question& question,
              const std::vector<Layout>& layouts) {
  std::vector<std::pair<Layout, Words>> points;
  points.reserve(layouts.size());
  for (const Layout& layout : layouts) points.emplace_back(layout, question.network);
  const std::vector<Summary> runs = simulate_layouts(simulator, question, points);
  const Words launcher{"mpirun", "-np", std::to_string(question.topology.ranks()), "synclab",
                       "train"};
  for (size_t i = 0; i < layouts.size(); ++i) {
    const Words arguments = joined(question.job, layouts[i].words());
    rows.push_back(
        {layouts[i], *runs[i].train, arguments, sweep::shell_line(joined(launcher, arguments))});
  }
  std::ranges::stable_sort(rows, {}, [](const Row& row) { return row.simulated.step_s; });
}

std::vector<Layout> with_other_backends(const Rows& rows, Layouts& layouts) {
  std::vector<Layout> others;
  size_t taken = 0;
  bool has_servers = false;
  for (const Row& row : rows) {
    Layout layout = row.layout;
    if (layout.dp_size() == 1) continue;  // little or nothing to sync
    // Servers need a layout without ZeRO, so the best of those is taken too.
    if (++taken > kLayoutsForAllBackends && (has_servers || layout.zero > 0)) continue;
    has_servers = has_servers || layout.zero == 0;
    for (const char* sync : {"auto", "hierarchical", "ps"}) {
      layout.sync = sync;
      if (const std::optional<Layout> fitting = layouts.check(layout)) others.push_back(*fitting);
    }
  }
  return others;
}

// Reused times are good for sifting layouts, but not for naming the winner.
void simulate_best_in_full(Rows& rows, Simulator& simulator, const Question& question) {
  while (true) {
    std::vector<Layout> best;
    for (size_t i = std::min(rows.size(), kRowsWithWhatIfs); i-- > 0;) {
      if (!rows[i].layout.reuses_times || rows[i].layout.is_large) continue;
      best.push_back(rows[i].layout);
      best.back().reuses_times = false;
      rows.erase(rows.begin() + static_cast<ptrdiff_t>(i));
    }
    if (best.empty()) return;
    add_rows(rows, simulator, question, best);
  }
}

void add_what_ifs(Rows& rows, Simulator& simulator, const Question& question) {
  const Topology& topology = question.topology;
  const Words links = simulator.store(with_faster_links(topology.network()));
  const Words devices = simulator.store(with_faster_devices(topology.network(), topology.ranks()));
  const std::span best = std::span(rows).first(std::min(rows.size(), kRowsWithWhatIfs));
  std::vector<std::pair<Layout, Words>> points;
  for (const Row& row : best)
    points.insert(points.end(), {{row.layout, links}, {row.layout, devices}});
  const std::vector<Summary> runs = simulate_layouts(simulator, question, points);
  for (size_t i = 0; i < best.size(); ++i) {
    best[i].faster_network_s = runs[2 * i].train->step_s;
    best[i].faster_devices_s = runs[2 * i + 1].train->step_s;
  }
}

Question read_question(Options& options, const Backends& backends) {
  if (!options.given("model") || !options.given("network") || !options.given("ranks"))
    refuse("plan needs --model, --network and --ranks; see `synclab plan --help`");
  const auto ranks = static_cast<int>(options.integer("ranks", 1, kMostNetworkRanks));
  Question question{
      {}, {"--network", options.text("network")}, *read_topology(options, ranks), 0, 0, backends};
  if (options.given("set"))
    question.network = joined(question.network, {"--set", options.text("set")});
  options.default_to("batch", std::to_string(std::max(16, 2 * ranks)));
  question.batch = options.integer("batch", 1, 1 << 24);
  question.memory_bytes =
      options.given("device-memory")
          ? options.size("device-memory", 1)
          : static_cast<int64_t>(question.topology.network().device_memory_bytes);
  for (const std::string name : {"model", "batch", "seq", "layers", "optimizer", "precision",
                                 "wire", "exchange", "routing", "routing-stages"}) {
    if (options.given(name) || name == "batch")
      question.job.insert(question.job.end(), {"--" + name, options.text(name)});
  }
  if (const int zero = read_zero(options); zero > 0 || options.given("zero")) question.zero = zero;
  return question;
}

void print(const Rows& rows, const Question& question) {
  std::vector<TextRow> table{{"", "data", "tensor", "pipe", "expert", "zero", "micro", "sync",
                              "memory", "step", "exposed", "bubble", "bound", "2x network",
                              "2x devices"}};
  std::string commands;
  const auto time_or_blank = [](double time_s) {
    return std::isnan(time_s) ? "" : format_time(time_s);
  };
  for (const Row& row : rows) {
    const Layout& layout = row.layout;
    commands += fmt::format("{:>3}  {}\n", table.size(), printable(row.command));
    table.push_back({std::to_string(table.size()), std::to_string(layout.dp_size()),
                     std::to_string(layout.tensor), std::to_string(layout.pipeline),
                     layout.expert > 0 ? std::to_string(layout.expert) : "-",
                     std::to_string(layout.zero),
                     fmt::format("{}{}", layout.micro_batches, layout.recompute ? "r" : ""),
                     layout.sync, format_size(layout.memory_bytes),
                     (layout.reuses_times ? "~" : "") + format_time(row.simulated.step_s),
                     format_time(row.simulated.exposed_s), format_time(row.simulated.bubble_s),
                     row.simulated.verdict.bound, time_or_blank(row.faster_network_s),
                     time_or_blank(row.faster_devices_s)});
  }
  const Verdict& verdict = rows[0].simulated.verdict;
  fmt::print(
      "{} on {} ranks of network {}, {}\nsimulated; r recomputes; ~ has reused "
      "times, which can be far off\n\n{}\nThe first is "
      "{}; {}.\n\n{}",
      printable(sweep::shell_line(question.job)), question.topology.ranks(),
      printable(join(Words(question.network.begin() + 1, question.network.end()), " ")),
      question.memory_bytes > 0 ? format_size(question.memory_bytes) + " a device"
                                : "with no limit on memory (see --device-memory)",
      format_table(table, ">>>>>>><>>>><>>"), verdict.reason, verdict.advice, commands);
}

}  // namespace
}  // namespace synclab::plan

void synclab::run_plan(Options options, const Backends& backends) {
  using namespace plan;
  const Question question = read_question(options, backends);
  Layouts layouts(question);
  const std::vector<Layout> fitting = layouts.find();
  if (fitting.empty() && layouts.least_memory_bytes() == 0)
    refuse("no layout gives every replica a sample; raise --batch");
  if (fitting.empty()) {
    refuse("no layout fits in {} a device: the smallest needs {}; raise --ranks, or lower --seq",
           format_size(question.memory_bytes), format_size(layouts.least_memory_bytes()));
  }

  catch_stop_signals();
  Simulator simulator("train", question.topology.ranks());
  Rows rows;
  add_rows(rows, simulator, question, fitting);
  add_rows(rows, simulator, question, with_other_backends(rows, layouts));
  simulate_best_in_full(rows, simulator, question);
  add_what_ifs(rows, simulator, question);
  options.flag("json") ? fmt::print("{}\n", to_json(question, rows)) : print(rows, question);
}
