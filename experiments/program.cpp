#include "experiments/program.h"

#include <algorithm>
#include <cstdio>

#include "core/text.h"
#include "experiments/cli/command_line.h"
#include "experiments/cli/help.h"
#include "experiments/cli/option_table.h"
#include "experiments/cli/options.h"
#include "experiments/commands/calibrate/calibration.h"
#include "experiments/commands/commands.h"
#include "experiments/launch/launch.h"
#include "experiments/launch/process.h"
#include "experiments/launch/shape/shape.h"
#include "experiments/options/hardware_options.h"
#include "experiments/options/sync_options.h"
#include "experiments/report/report.h"
#include "record/hdf5_file.h"
#include "runtime/bootstrap/launcher.h"
#include "runtime/build_info.h"
#include "runtime/exchanges.h"
#include "runtime/policies.h"

namespace synclab {
namespace {

bool asks_for_help(const std::string& word) { return word == "--help" || word == "-h"; }

void show(Options options) {
  const std::vector<std::string>& paths = options.words();
  if (paths.empty()) refuse("show needs a result file: synclab show FILE.h5");
  std::vector<Summary> runs(paths.size());
  std::ranges::transform(paths, runs.begin(),
                         [](const std::string& path) { return summarise(path); });
  const bool json = options.flag("json");
  runs.size() == 1 ? print_summary(runs[0], json) : print_comparison(runs, json);
}

[[noreturn]] void refuse_command(const std::string& command) {
  const std::vector<std::string> known = names_of(command_table());
  if (command.empty()) refuse("no command given; choose {}, or see --help", either(known));
  refuse("unknown command {}; the first word must be {}", in_quotes(command), either(known));
}

bool mentions_log(const std::vector<std::string>& arguments) {
  try {
    return Options("calibrate", arguments).given("from");
  } catch (const Error&) {
    return false;  // the ranks will say what is wrong, once
  }
}

// A user's backend must not hide behind another, or behind a name that options cannot spell.
template <class Entry>
void require_usable_names(std::span<const Entry> table) {
  const std::vector<std::string> names = names_of(table);
  for (const std::string& name : names) {
    if (name != lower(name)) refuse("the backend {} needs a name in lower case", in_quotes(name));
    if (std::ranges::count(names, name) > 1) {
      refuse("two backends are named {}; give your function another name", in_quotes(name));
    }
  }
}

int shape_program(Options& options, const Network& network, const LauncherLine& line) {
  if (!options.words().empty()) {
    refuse("unexpected word {}; the program and its arguments go after --",
           in_quotes(options.words()[0]));
  }
  const bool json = options.flag("json");
  return run_shaped_program(network, {line.program, line.ranks, servers_asked_for(), json},
                            [&](const ShapedRun& run) { print_ports(run, json); });
}

int launch(const std::string& launcher, const std::vector<std::string>& words,
           const Backends& backends) {
  const LauncherLine line = parse_launcher_line(launcher, words);
  Options options(line.command, line.arguments);
  if (!options.given("network"))
    refuse("{} needs --network: a rate such as 200mbit, a file, or a preset of `synclab list`",
           launcher);
  if (launcher == "simulate") {
    if (!find_option("trace")->applies_to(line.command))
      refuse("only train, bench and exchange can be simulated");
    run_simulated(std::move(options), line.ranks, backends);
    return 0;
  }
  const Network network = read_topology(options, line.ranks)->network();
  if (const auto parts = unenforced(network); !parts.empty()) {
    fmt::print(stderr, "note: shaped links do not enforce {}\n", either(parts));
  }
  if (!line.program.empty()) return shape_program(options, network, line);
  std::vector<std::string> command{own_path(), line.command};
  command.insert(command.end(), line.arguments.begin(), line.arguments.end());
  return run_shaped(network, line.ranks, command);
}

int dispatch(const std::string& command, const std::vector<std::string>& arguments,
             const Backends& backends) {
  const auto ours_end = command == "shape" ? std::ranges::find(arguments, "--") : arguments.end();
  const bool help = asks_for_help(command) || command == "help" ||
                    std::any_of(arguments.begin(), ours_end, asks_for_help);
  const bool is_launched = find_option("transport")->applies_to(command);
  if (!help && is_launched && !(command == "calibrate" && mentions_log(arguments))) {
    run_under_mpi(command, arguments, backends);
    return 0;
  }
  if (launcher_rank() != 0) return 0;  // the rest is said once, even under a launcher

  if (help) {
    const std::string topic = help_topic(command, {arguments.begin(), ours_end});
    fmt::print("{}", help_text(topic, terminal_columns()));
  } else if (command == "--version") {
    fmt::print("{}\n", version_line());
  } else if (command == "simulate" || command == "shape") {
    return launch(command, arguments, backends);
  } else if (command == "calibrate") {
    Options options(command, arguments);
    Calibration(options).fit_to_logs();
  } else if (command == "sweep") {
    return run_sweep(arguments, backends);
  } else if (command == "verify") {
    run_verify(Options(command, arguments), backends);
  } else if (command == "balance") {
    run_balance(Options(command, arguments));
  } else if (command == "plan") {
    run_plan(Options(command, arguments), backends);
  } else if (command == "explain") {
    run_explain(Options(command, arguments), backends);
  } else if (command == "show") {
    show(Options(command, arguments));
  } else if (command == "list") {
    print_catalogue(backends, Options(command, arguments).flag("json"));
  } else {
    refuse_command(command);
  }
  return 0;
}

}  // namespace

int run_program(int argc, char** argv, const Backends& backends) {
  Hdf5File::skip_clean_up_at_exit();
  try {
    if (launcher_rank() == 0) {
      require_usable_names<Backend>(backends);
      require_usable_names(standard_exchanges());
      require_usable_names(standard_policies());
    }
    const int status =
        dispatch(argc > 1 ? argv[1] : "", {argv + std::min(argc, 2), argv + argc}, backends);
    if (std::fflush(stdout) != 0)
      fail("cannot write to standard output: {}", system_message(errno));
    return status;
  } catch (const std::exception& exception) {
    const Error error = as_error(exception);
    print_message(error.what());
    return error.exit_status();
  }
}

}  // namespace synclab
