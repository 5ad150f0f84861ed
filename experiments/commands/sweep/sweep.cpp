#include "experiments/commands/commands.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "core/host.h"
#include "core/text.h"
#include "core/units.h"
#include "experiments/commands/sweep/folder.h"
#include "experiments/commands/sweep/shell_words.h"
#include "experiments/commands/sweep/slurm.h"
#include "experiments/report/json.h"

namespace synclab {
namespace sweep {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kMostJobs = 4096;

std::string clock_time(double seconds) {
  const int64_t whole = std::llround(seconds);
  return fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

// Starts the missing runs in their order. Simulated ones go side by side, as far as `cores` and the
// memory reach; any other has the machine to itself.
class Sweep {
 public:
  Sweep(const Study& study, std::vector<Run> runs, const fs::path& out, int64_t cores)
      : study_(study), cores_(cores), folder_(out, study), missing_(folder_.take_stock(runs)) {
    folder_.write_manifest(study, runs);
    tally_ = {out.string(), std::ssize(runs), std::ssize(runs) - std::ssize(missing_)};
  }

  SweepTally run() {
    // Only half of the memory, since the runs' needs are rough.
    ProcessPool pool({cores_, available_memory_bytes() / 2});
    while (next_ < missing_.size() && pool.wait_for_room(needs_of(*missing_[next_].launch)))
      start_next(pool);
    if (!pool.wait_for_all()) {
      throw Error(Fault::interrupted,
                  fmt::format("interrupted with {} of {} runs complete; the same command goes on",
                              tally_.kept + tally_.completed, tally_.runs));
    }
    std::ranges::sort(tally_.failure_logs);
    return tally_;
  }

 private:
  Needs needs_of(const Launch& launch) const {
    const Needs needs = launch.needs().value_or(Needs{.cores = cores_});
    return {std::min(needs.cores, cores_), needs.memory_bytes};
  }

  // A point takes what it took last time, or else what the others take for their size. The size of
  // a simulation is told by its memory.
  double left_s() const {
    constexpr double kLeastBytes = 10e6;
    const auto size_of = [&](const Launch& launch) {
      return kLeastBytes + static_cast<double>(needs_of(launch).memory_bytes);
    };
    double sum_s = 0;
    double sizes = 0;
    for (const auto& [launch, seconds] : taken_s_) {
      sum_s += seconds;
      sizes += size_of(*launch);
    }
    double core_s = 0;
    for (const Run& run : std::span(missing_).subspan(next_)) {
      const auto known = taken_s_.find(run.launch);
      const double time_s =
          known != taken_s_.end() ? known->second : sum_s / sizes * size_of(*run.launch);
      core_s += time_s * static_cast<double>(needs_of(*run.launch).cores);
    }
    return core_s / static_cast<double>(cores_);
  }

  std::string name_of(const Run& run) const {
    return printable(run.launch->point().label()) +
           (study_.repeats > 1 ? fmt::format(", repeat {}", run.repeat + 1) : "");
  }

  void start_next(ProcessPool& pool) {
    const Run& run = missing_[next_];
    fmt::print(stderr, "[{}/{}] {}{}\n", tally_.kept + next_ + 1, tally_.runs, name_of(run),
               taken_s_.empty() ? "" : fmt::format(" (about {} left)", clock_time(left_s())));
    const Words command = run.launch->command(run.repeat, folder_.result_path(run));
    pool.start(needs_of(*run.launch), command, folder_.log_path(run), study_.time_limit_s,
               [this, &run, command, start_s = monotonic_s()](const Ending& ending) {
                 taken_s_[run.launch] = monotonic_s() - start_s;
                 finish(run, command, ending);
               });
    ++next_;
  }

  void finish(const Run& run, const Words& command, const Ending& ending) {
    const std::string output = tail_of(folder_.log_path(run));
    std::string cause;
    for (const std::string_view line : split(output, '\n')) {
      if (line.starts_with("note: ") && notes_.emplace(line).second) {
        fmt::print(stderr, "{}\n", printable(line));
      }
      if (line.starts_with("synclab: ") && cause.empty()) cause = line.substr(line.find(' ') + 1);
    }

    if (ending.status == 0 && folder_.keep_result(run)) {
      ++tally_.completed;
    } else {
      const std::string verdict = printable(verdict_on(ending, cause));
      const fs::path log = folder_.keep_failure(
          run, fmt::format("{}\n{}\n\n{}", verdict, shell_line(command), output));
      tally_.failure_logs.push_back(log.string());
      fmt::print(stderr, "  {} {}; see {}\n", name_of(run), verdict, printable(log.string()));
    }
  }

  // "STATUS: why", which is how the Python package reads a log's first line.
  std::string verdict_on(const Ending& ending, const std::string& cause) const {
    if (ending.interrupted) return "interrupted: the sweep was stopped";
    if (ending.timed_out) {
      return fmt::format("timed out: not done within the time-limit of {}",
                         format_time(study_.time_limit_s));
    }
    if (!cause.empty()) return "failed: " + cause;
    if (ending.status == 0) return "failed: it left no complete result; do all hosts see --out?";
    return fmt::format("failed: exit status {}", ending.status);
  }

  const Study& study_;
  int64_t cores_;
  Folder folder_;
  std::vector<Run> missing_;
  size_t next_ = 0;
  SweepTally tally_;
  std::map<const Launch*, double> taken_s_;
  std::set<std::string, std::less<>> notes_;  // each is passed on once
};

// Runs that shared a folder would go on from each other's checkpoints, or overwrite each other's
// model.
void require_own_folders(const std::vector<Run>& runs) {
  for (const char* key : {"checkpoint", "save"}) {
    std::set<fs::path> taken;
    for (const Run& run : runs) {
      const Point& point = run.launch->point();
      const std::string folder = point.text(key);
      if (folder.empty() || point.command() != "train") continue;
      if (taken.insert((fs::absolute(folder) / "").lexically_normal()).second) continue;
      refuse("several runs would have {} = {}; give each case its own folder, and repeats = 1", key,
             in_quotes(folder));
    }
  }
}

void print_commands(const std::vector<Run>& runs, const fs::path& out) {
  const auto results = find_results(out);
  int64_t complete = 0;
  for (const Run& run : runs) {
    if (results.contains(key_of(run.stem))) {
      ++complete;
      continue;
    }
    fmt::print("{}\n", shell_line(run.launch->command(run.repeat, out / (run.stem + ".h5"))));
  }
  fmt::print(stderr, "Runs: {}, of which complete already: {}\n", runs.size(), complete);
}

void write_script(Options& options, const Study& study, const std::vector<Launch>& launches,
                  const Words& for_launcher) {
  Words command{own_path(), "sweep", fs::absolute(study.path).string()};
  for (const std::string key : {"out", "launcher", "hostfile", "repeats", "time-limit", "jobs"}) {
    if (key == "out" || options.given(key)) command.push_back("--" + key + "=" + options.text(key));
  }
  if (!for_launcher.empty()) command.emplace_back("--");
  command.insert(command.end(), for_launcher.begin(), for_launcher.end());
  int tasks = 1;
  for (const Launch& launch : launches) {
    if (launch.point().launcher() != "simulate") tasks = std::max(tasks, launch.ranks());
  }
  const std::string path = options.text("slurm");
  write_slurm_script(path, study, tasks, command);
  fmt::print("{}\n", shell_line({"sbatch", path}));
}

}  // namespace
}  // namespace sweep

int run_sweep(const std::vector<std::string>& arguments, const Backends& backends) {
  using namespace sweep;
  const auto dashes = std::ranges::find(arguments, "--");
  const Words for_launcher(dashes == arguments.end() ? dashes : dashes + 1, arguments.end());
  Options options("sweep", {arguments.begin(), dashes});
  if (options.words().size() != 1) {
    refuse("sweep takes one study file: synclab sweep STUDY.ini --out DIR");
  }
  if (options.flag("json") && (options.flag("dry-run") || options.given("slurm"))) {
    refuse("--dry-run and --slurm print commands; leave out --json");
  }
  const Study study = read_study(options.words()[0], options);
  options.default_to("out", ("runs" / study.path.stem()).string());
  const std::filesystem::path out = options.text("out");

  const int64_t cores =
      options.given("jobs") ? options.integer("jobs", 1, kMostJobs) : std::ssize(allowed_cores());

  std::vector<Launch> launches;
  launches.reserve(study.points.size());
  for (const Point& point : study.points) launches.emplace_back(point, for_launcher, backends);
  const std::vector<Run> runs = list_runs(launches, study.repeats);
  require_own_folders(runs);
  if (options.flag("dry-run")) {
    print_commands(runs, out);
    return 0;
  }
  if (options.given("slurm")) {
    write_script(options, study, launches, for_launcher);
    return 0;
  }

  std::set<std::string> launchers;
  for (const Launch& launch : launches) {
    if (launchers.insert(launch.point().launcher()).second) launch.require_launcher();
  }
  const SweepTally tally = Sweep(study, runs, out, cores).run();
  if (options.flag("json")) {
    fmt::print("{}\n", to_json(tally));
  } else {
    fmt::print("{}: {} of {} runs are complete, {} of them new\n", printable(tally.folder),
               tally.kept + tally.completed, tally.runs, tally.completed);
  }
  if (tally.failure_logs.empty()) return 0;
  print_message(
      fmt::format("{} of the runs failed; their logs are in {}, and the same command "
                  "tries them again",
                  tally.failure_logs.size(), in_quotes((out / "failed").string())));
  return 1;
}

}  // namespace synclab
