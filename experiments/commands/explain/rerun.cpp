#include "experiments/commands/explain/rerun.h"

#include <algorithm>
#include <array>

#include "core/units.h"
#include "experiments/cli/option_table.h"
#include "experiments/commands/explain/history.h"
#include "experiments/commands/explain/transfers.h"
#include "experiments/networks/presets.h"
#include "experiments/options/hardware_options.h"
#include "experiments/options/sync_options.h"
#include "network/rates.h"
#include "record/hdf5_file.h"

namespace synclab::explain {
namespace {

// They say where results go or how real ranks run, or they need arithmetic. The network is apart.
constexpr auto kNotRepeated = std::to_array<std::string_view>(
    {"config",     "out",        "overwrite",        "json",           "name",
     "transport",  "mapped",     "device",           "gpu-path",       "require",
     "threads",    "timeout",    "mpi-call",         "server-device",  "progress-thread",
     "data",       "eval-every", "eval-batches",     "trace-routes",   "save",
     "checkpoint", "resume",     "checkpoint-every", "ranks-per-node", "network",
     "set",        "min-bytes",  "max-bytes",        "factor",         "steps"});

bool is_repeated(const std::string& option) {
  return std::ranges::find(kNotRepeated, option) == kNotRepeated.end();
}

// Of a typical worker and step, without any delay.
struct OwnTimes {
  double passes_s = 0;
  double update_s = 0;

  explicit OwnTimes(const Summary& run) {
    const Hdf5File file(run.path, Hdf5File::Mode::read);
    std::map<std::pair<int64_t, int64_t>, double> delay_s;
    file.for_each_step<SpanRecord>(
        [&](const SpanRecord& span) {
          if (span.activity.text() == "delay") delay_s[{span.step, span.rank}] += span.duration_s;
        },
        {"step", "rank", "activity", "duration_s"});
    std::vector<double> passes;
    std::vector<double> updates;
    file.for_each_step<StepRecord>([&](const StepRecord& row) {
      if (row.step < run.train->steady_steps.begin) return;
      passes.push_back(row.compute_s - row.update_s - delay_s[{row.step, row.rank}]);
      updates.push_back(row.update_s);
    });
    passes_s = median(passes);
    update_s = median(updates);
  }
};

std::string describe_links(const Topology& topology) {
  const Network& network = topology.network();
  std::vector<std::string> parts;
  if (topology.nodes() > 1) {
    parts.push_back(fmt::format("{} and {} between nodes", format_rate(network.port_bytes_per_s),
                                format_time(network.latency_s)));
  }
  if (topology.nodes() < topology.ranks()) {
    parts.push_back(fmt::format("{} and {} inside a node",
                                format_rate(topology.bytes_per_s(topology.route(0, 1))),
                                format_time(network.inside_latency_s)));
  }
  return parts.empty() ? "" : ": " + join(parts, "; ");
}

}  // namespace

Rerun::Rerun(const Summary& run, Options& asked, const Backends& backends)
    : run_(run),
      backends_(backends),
      command_(run.root.text("command")),
      ranks_(static_cast<int>(run.root.integer("ranks"))),
      simulator_(command_, ranks_) {
  own_length_ = std::max<int64_t>(
      1, trains() ? std::ssize(run.train->loss) : run.config.integer("iterations"));
  read_given();
  choose_network(asked);
  if (given_.empty()) recover_given();
  std::erase_if(given_, [](const auto& option) { return !is_repeated(option.first); });
  stand_in();
  as_it_is_ = prepare({});
  short_length_ = std::min(own_length_, fewest_steps());
}

void Rerun::read_given() {
  given_ = Hdf5File(run_.path, Hdf5File::Mode::read).attributes("/arguments");
  if (given_.contains("config") && given_.contains("set"))
    settings_to_keep_ = to_text(given_.at("set")) + ",";
}

// A file that does not tell which options were given has at least those that differ from their
// defaults. A default may depend on the options before it.
void Rerun::recover_given() {
  for (const OptionSpec& option : option_table()) {
    const std::string name(option.name);
    const auto recorded = run_.config.all().find(name);
    if (!option.applies_to(command_) || !is_repeated(name) || recorded == run_.config.all().end())
      continue;
    std::string value = to_text(recorded->second);
    const bool is_off = option.value.empty() && (value == "0" || value == "off");
    if (value.empty() || value == option.fallback || is_off) continue;
    if (to_text(prepare({}).config.all().at(name)) == value) continue;
    given_[name] = option.value == "TIME" ? value + "s" : value;
    if (!preview({})) {
      if (option.takes_a_file() && value != "learned") prepare({});  // which tells what is wrong
      given_.erase(name);
    }
  }
}

// A simulation has no library but a model of NCCL, no arithmetic, and one row of a benchmark.
void Rerun::stand_in() {
  if (!run_.bench.empty()) {
    given_["sync"] = chosen_bench_row(run_).sync;
    given_["sizes"] = chosen_bench_row(run_).bytes;
  }
  if (command_ == "exchange") given_["exchange"] = chosen_exchange_row(run_).exchange;
  if (!is_simulated() && run_.config.integer("chunk") > 0)
    given_["chunk"] = run_.config.integer("chunk");

  const auto replace = [&](const std::string& option, const char* real, const char* simulated) {
    const auto given = given_.find(option);
    if (keyword(given != given_.end() ? to_text(given->second) : run_.config.text(option)) != real)
      return;
    given_[option] = simulated;
    assumptions_.push_back(fmt::format("--{} {} stands in for {}", option, simulated, real));
  };
  replace("sync", "mpi", "auto");
  replace("exchange", "mpi", "direct");
  replace("precision", "tf32", "fp32");
  if (run_.config.integer("experts") > 0) replace("routing", "learned", "uniform");
}

// By its name if that still means the same, so that --set acts on it as it will for the user.
void Rerun::choose_network(Options& asked) {
  const std::string kind = run_.root.text("kind");
  Network network = recorded_network(run_).value_or(network_of_rate(parse_rate("100gbit")));
  network_ = simulator_.store(network);
  std::string source = kind == "shaped" ? "as described to `shape`"
                                        : "what its ranks measured at the start (--network names a "
                                          "calibrated one)";
  if (asked.given("network")) {
    network_ = {"--network", asked.text("network")};
    if (asked.given("set")) network_ = joined(network_, {"--set", asked.text("set")});
    source = printable(join(std::span(network_).subspan(1), " "));
  } else if (is_simulated()) {
    Words named{"--network", run_.config.text("network")};
    if (!run_.config.text("set").empty()) named = joined(named, {"--set", run_.config.text("set")});
    try {
      if (to_ini(find_network(named[1], run_.config.text("set"))) == to_ini(network))
        network_ = named;
    } catch (const Error&) {
      // Its file is gone, but the result has a copy.
    }
  } else if (!recorded_network(run_) && ranks_ > 1) {
    refuse("it has no description of its network; name one with --network");
  }
  Options named(command_, network_);
  topology_ = read_topology(named, ranks_);
  if (!is_simulated() || asked.given("network"))
    assumptions_.push_back("the network is " + source + describe_links(*topology_));

  const bool names_device = asked.given("network") && topology_->network().device != DeviceSpeed{};
  const bool had_own_device = kind == "shaped" && !run_.has_arithmetic();
  fits_device_ = trains() && !is_simulated() && !names_device && !had_own_device;
}

// Where steps overlap or differ by design, the first is not like the rest.
int64_t Rerun::fewest_steps() const {
  const Facts& config = as_it_is_.config;
  if (config.real("jitter") > 0 || command_ == "exchange") return 20;
  if (!trains()) return 1;
  if (const int64_t period = config.integer("local-steps"); period > 1) return 2 * period;
  const bool is_random = config.integer("experts") > 0 && config.text("routing") != "balanced";
  const bool overlap =
      run_.train->is_pace || topology_->sites() > 1 || is_random || config.integer("priority") != 0;
  if (as_it_is_.work > kWorkASecond && !run_.train->is_pace) return 1;
  return overlap && as_it_is_.work < kWorkASecond ? 5 : 3;
}

Words Rerun::words(const Words& more, int64_t length) const {
  Words all = network_;
  for (const auto& [name, value] : given_) {
    const OptionSpec* option = find_option(name);
    if (option == nullptr) refuse("it has the unknown option {}", in_quotes(name));
    if (!option->value.empty()) {
      all = joined(all, {"--" + name, to_text(value)});
    } else if (parse_bool(to_text(value))) {
      all.push_back("--" + name);
    }
  }
  all = joined(all, {trains() ? "--steps" : "--iterations", std::to_string(length)});
  if (!trains() && length < own_length_) all = joined(all, {"--warmup", "0"});
  return joined(all, more);
}

Preview Rerun::prepare(const Words& more) const {
  Options options(command_, words(more, own_length_));
  const PreparedSimulation prepared = prepare_simulation(options, ranks_, backends_);
  const Experiment& experiment = *prepared.experiment;
  Preview preview{Facts(options.resolved()), experiment.sync().settings.workers};
  const auto limit = std::max(run_.root.integer("device_memory_bytes"),
                              static_cast<int64_t>(topology_->network().device_memory_bytes));
  for (int rank = 0; limit > 0 && rank < ranks_; ++rank)
    preview.fits = preview.fits && experiment.memory_bytes(rank) <= limit;
  preview.simulation_bytes = experiment.simulation_bytes();
  preview.work = experiment.simulation_work();
  return preview;
}

std::optional<Preview> Rerun::preview(const Words& more) const {
  try {
    return prepare(more);
  } catch (const Error& error) {
    if (error.fault() != Fault::bad_input) throw;
    return std::nullopt;
  }
}

Summary Rerun::simulate_once() {
  Simulator::Outcome outcome = std::move(simulator_.run({words({}, short_length_)})[0]);
  if (!outcome.summary) fail("{}", outcome.failure);
  step_s_ = time_of(*outcome.summary);
  return *std::move(outcome.summary);
}

void Rerun::simulate_as_it_is() {
  constexpr double kClose = 0.005;
  constexpr double kMostWork = 2 * kWorkASecond;
  if (fits_device_) return fit_device();
  simulate_once();
  while (is_simulated() && short_length_ < own_length_ &&
         !(std::abs(step_s_ / time_of(run_) - 1) < kClose)) {
    const int64_t longer = std::min(own_length_, 4 * short_length_);
    if (as_it_is_.work * static_cast<double>(longer) > kMostWork) return;
    short_length_ = longer;
    simulate_once();
  }
}

// The update is bound by memory, and forward and backward mostly by arithmetic.
void Rerun::fit_device() {
  constexpr int kMostRounds = 4;
  constexpr double kClose = 0.02;
  const OwnTimes real(run_);
  Network network = topology_->network();
  DeviceSpeed& device = network.device;
  const bool has_own_updates = run_.config.text("sync") != "ps";  // a server's are part of its sums
  const bool is_cpu = run_.config.text("device") == "cpu";
  if (is_cpu) {
    device = {.memory_bytes_per_s =
                  std::max(network.inside_bytes_per_s, Network::kMemoryCopyBytesPerS)};
    device.flops_per_s = 2 * device.memory_bytes_per_s;
  }
  double last_ratio = 0;
  for (int round = 1;; ++round) {
    network_ = simulator_.store(network);
    const OwnTimes simulated(simulate_once());
    const double ratio = simulated.passes_s / real.passes_s;
    const bool is_stuck = std::abs(ratio / last_ratio - 1) < kClose;  // a table's times are fixed
    if (round == kMostRounds || (round > 1 && !(std::abs(ratio - 1) > kClose)) || is_stuck ||
        !(ratio > 0 && std::isfinite(ratio)))
      break;
    device.flops_per_s *= last_ratio = ratio;
    if (has_own_updates && real.update_s > 0 && simulated.update_s > 0) {
      device.memory_bytes_per_s *= simulated.update_s / real.update_s;
    } else if (!is_cpu) {
      device.memory_bytes_per_s *= ratio;
    }
  }
  topology_.emplace(network, ranks_);
  assumptions_.push_back(fmt::format(
      "each device has {:.3g} GFLOP/s and {:.3g} GB/s, fitted to the median worker's computation",
      device.flops_per_s / 1e9, device.memory_bytes_per_s / 1e9));
}

std::vector<double> Rerun::simulate(const std::vector<Words>& changes, int64_t length,
                                    int64_t bytes_each) {
  std::vector<Words> options;
  options.reserve(changes.size());
  for (const Words& change : changes) options.push_back(words(change, length));
  std::vector<double> times_s;
  for (const Simulator::Outcome& outcome : simulator_.run(options, bytes_each))
    times_s.push_back(outcome.summary ? time_of(*outcome.summary) : kUnknown);
  return times_s;
}

}  // namespace synclab::explain
