#include "experiments/commands/sweep/launch.h"

#include <unistd.h>

#include <algorithm>

#include "core/host.h"
#include "core/text.h"
#include "core/units.h"
#include "experiments/cli/option_table.h"
#include "experiments/commands/sweep/shell_words.h"
#include "experiments/commands/sweep/slurm.h"
#include "experiments/launch/launch.h"
#include "experiments/launch/run_setup.h"
#include "experiments/launch/shape/shape.h"
#include "experiments/options/hardware_options.h"
#include "experiments/options/sync_options.h"
#include "io/input_file.h"

namespace synclab::sweep {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kMostRanks = 1 << 20;

int64_t count_of(const Point& point, const std::string& key) {
  const Value& value = point.values.at(key);
  try {
    return parse_integer(value.text, 1, kMostRanks);
  } catch (const Error& error) {
    refuse("{} ({}): {}", value.place, key, error.what());
  }
}

// "workers", "workers/2", "4*ranks" or "ranks*4" as a number, rounded up. Other text stays.
std::string with_count(const Value& value, const Point& point) {
  const std::string text = keyword(value.text);
  const bool divides = text.find('/') != std::string::npos;
  auto terms = split(text, divides ? '/' : '*');
  const auto is_count = [](std::string_view term) { return term == "workers" || term == "ranks"; };
  if (!divides && is_count(terms.back())) std::swap(terms.front(), terms.back());
  const std::string_view by = terms.size() == 1 ? "1" : terms[1];
  if (terms.size() > 2 || !is_count(terms[0]) || by.find_first_not_of("0123456789") != by.npos) {
    return value.text;
  }
  const std::string key(terms[0]);
  if (!point.values.contains(key)) {
    refuse("{}: {} needs a line that sets {}", value.place, in_quotes(value.text), key);
  }
  const int64_t factor = parse_integer(by, 1, kMostRanks);
  return std::to_string(divides ? ceil_div(count_of(point, key), factor)
                                : count_of(point, key) * factor);
}

int64_t dedicated_servers(const Point& point, const Backends& backends) {
  const std::string sync = keyword(point.text("sync"));
  const auto names = split(sync, ',');
  const bool served = std::ranges::any_of(backends, [&](const Backend& backend) {
    return backend.has_servers() && std::ranges::find(names, backend.name) != names.end();
  });
  if (!served || keyword(point.text("placement", "colocated")) == "colocated") return 0;
  if (point.values.contains("shards")) return count_of(point, "shards");
  return std::ssize(split(point.text("server-ranks"), ','));
}

// mpirun would take a word of its own for itself, and the program a dash for an option.
void add_option(Words& words, const std::string& key, const std::string& value) {
  if (find_option(key)->value.empty()) {
    if (parse_bool(value)) words.push_back("--" + key);
  } else if (value.find_first_of("-:") == 0) {
    words.push_back("--" + key + "=" + value);
  } else {
    words.insert(words.end(), {"--" + key, value});
  }
}

// A run reads the file too, and its command line has no word that turns a flag off.
void read_config(Options& options) {
  const std::string path = options.text("config");
  options.read_config(path);
  Options file(options.command(), {});
  file.read_config(path);
  for (const OptionSpec& option : option_table()) {
    const std::string key(option.name);
    if (!option.value.empty() || !file.given(key) || !file.flag(key) || options.flag(key)) continue;
    refuse("the study cannot turn off {}, which {} turns on; take it out there", key,
           in_quotes(path));
  }
}

// With arithmetic, all ranks' tensors are in this machine's memory too.
Needs needs_of(const PreparedSimulation& prepared, Options& options) {
  Needs needs{.cores = 1, .memory_bytes = prepared.experiment->simulation_bytes()};
  if (prepared.arithmetic == nullptr) return needs;
  needs.cores = options.integer("threads", 1, kMostRanks);
  for (int rank = 0; rank < prepared.topology->ranks(); ++rank)
    needs.memory_bytes += prepared.experiment->memory_bytes(rank);
  return needs;
}

}  // namespace

Launch::Launch(const Point& point, const Words& more_arguments, const Backends& backends)
    : point_(point), launcher_(point.launcher()) {
  try {
    if (launcher_ == "mpirun" || launcher_ == "srun") {
      launcher_arguments_ = split_words(point.text("launcher-args"));
      launcher_arguments_.insert(launcher_arguments_.end(), more_arguments.begin(),
                                 more_arguments.end());
    } else if (!point.values.contains("network")) {
      refuse("{} needs a line such as 'network = 10gbit'", launcher_);
    }
    const bool by_workers = point.values.contains("workers");
    if (by_workers && point.values.contains("ranks")) {
      refuse("{}: set workers or ranks, not both", point.values.at("ranks").place);
    }
    for (auto& [key, value] : point_.values) {
      if (key != "name") value.text = with_count(value, point_);
    }
    if (by_workers) {
      ranks_ = static_cast<int>(count_of(point, "workers") + dedicated_servers(point_, backends));
    } else if (point.values.contains("ranks")) {
      ranks_ = static_cast<int>(count_of(point, "ranks"));
    }
    check(backends);
    launcher_words();  // refuses hosts that cannot hold the ranks
  } catch (const Error& error) {
    refuse("{} (at the point {})", error.what(), in_quotes(point.label()));
  }
}

void Launch::check(const Backends& backends) {
  Options options(point_.command(), {});
  for (const auto& [key, value] : point_.values) {
    if (options.takes(key)) options.give(key, value.text, fmt::format("{} ({})", value.place, key));
  }
  if (options.given("config")) read_config(options);
  // Every value counts for the identity: as it is written, unless the experiment resolves it.
  for (const OptionSpec& option : option_table()) {
    if (const std::string key(option.name); options.given(key)) options.text(key);
  }
  if (options.text("name").starts_with("--")) refuse("a name cannot begin with --");

  std::unique_ptr<Experiment> experiment;
  if (launcher_ == "simulate") {
    PreparedSimulation prepared = prepare_simulation(options, ranks_, backends);
    needs_ = needs_of(prepared, options);
    experiment = std::move(prepared.experiment);
  } else {
    if (launcher_ == "shape") require_shapeable(ranks_);
    const HardwareSettings hardware = read_hardware_settings(options, ranks_, 1);
    experiment = read_experiment(options, backends, ranks_, hardware.topology, false);
    if (hardware.wishes.device != "auto" && hardware.wishes.device != "modelled") {
      experiment->require_arithmetic();
    }
  }
  if (const int workers = experiment->sync().settings.workers.size();
      point_.values.contains("workers") && workers != count_of(point_, "workers")) {
    refuse("{} ranks would have {} workers; set sync and placement in the study, or set ranks",
           ranks_, workers);
  }

  identify(options, *experiment);
}

void Launch::identify(Options& options, const Experiment& experiment) {
  identity_ = fmt::format("{} {} {} {}\n", point_.command(), launcher_, ranks_,
                          shell_line(launcher_arguments_));
  if (point_.values.contains("hostfile") && (launcher_ == "mpirun" || launcher_ == "srun")) {
    const InputFile must_be_there(point_.text("hostfile"), "hostfile");
    identity_ += fmt::format("{}\n", contents_of("hostfile", point_.text("hostfile")));
  }
  for (const OptionSpec& option : option_table()) {
    const std::string key(option.name);
    if (!options.given(key) || key == "name" || key == "config") continue;
    if (option.value.empty()) options.flag(key);
    const std::string value = to_text(options.resolved().at(key));
    // The experiment has already read its data, and has the checksum among its facts.
    const std::string held =
        key == "data" ? to_text(experiment.facts().at(key)) : contents_of(key, value);
    identity_ += fmt::format("{}={}\n", key, held);
  }
  if (options.given("seed") && !point_.values.contains("seed")) {
    point_.values["seed"] = {to_text(options.resolved().at("seed"))};
  }
}

void Launch::require_launcher() const {
  if (launcher_ == "shape" && !can_shape()) {
    refuse("links cannot be shaped here (`synclab shape` says why); use --launcher simulate");
  }
  if ((launcher_ == "mpirun" || launcher_ == "srun") && find_program(launcher_).empty()) {
    refuse("{} is not on the PATH; load its module, or choose another --launcher", launcher_);
  }
}

Words Launch::launcher_words() const {
  const std::string ranks = std::to_string(ranks_);
  if (launcher_ == "simulate" || launcher_ == "shape") return {own_path(), launcher_, "-np", ranks};

  const std::string hostfile = point_.text("hostfile");
  Words words{launcher_, launcher_ == "srun" ? "--ntasks" : "-np", ranks};
  if (launcher_ == "srun") {
    std::ranges::copy(srun_placement(ranks_, hostfile), std::back_inserter(words));
    words.emplace_back("--kill-on-bad-exit");
  } else {
    if (!hostfile.empty())
      words.insert(words.end(), {"--hostfile", fs::absolute(hostfile).string()});
    if (::geteuid() == 0) words.emplace_back("--allow-run-as-root");
    // On one machine, ranks may outnumber cores. The result file then says so.
    if (hostfile.empty() && environment_variable("SLURM_JOB_ID").empty()) {
      words.emplace_back("--oversubscribe");
    }
  }
  words.insert(words.end(), launcher_arguments_.begin(), launcher_arguments_.end());
  words.push_back(own_path());
  return words;
}

Words Launch::command(int64_t repeat, const fs::path& out) const {
  Words words = launcher_words();
  words.push_back(point_.command());
  for (const OptionSpec& option : option_table()) {
    const std::string key(option.name);
    if (option.applies_to(point_.command()) && !point_.text(key).empty()) {
      add_option(words, key, point_.text(key));
    }
  }
  if (!point_.values.contains("seed")) add_option(words, "seed", std::to_string(repeat + 1));
  add_option(words, "out", out.string());
  return words;
}

}  // namespace synclab::sweep
