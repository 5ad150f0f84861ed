#include "experiments/result_session.h"

#include <fcntl.h>

#include <algorithm>
#include <array>
#include <ctime>
#include <filesystem>
#include <random>

#include "core/host.h"
#include "core/text.h"
#include "core/units.h"
#include "experiments/build_info.h"
#include "experiments/report/report.h"
#include "transport/mpi/launch.h"

namespace synclab {
namespace {

// Sorts by time. The random part keeps apart the runs that a script starts in one second.
std::string new_name(const Options& options) {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  ::localtime_r(&now, &local);
  std::array<char, 32> stamp{};
  std::strftime(stamp.data(), stamp.size(), "%Y%m%d-%H%M%S", &local);
  std::string sync = to_text(options.resolved().at(options.takes("sync") ? "sync" : "exchange"));
  std::ranges::replace(sync, ',', '+');
  return fmt::format("runs/{}-{}-{}-{:06x}.h5", stamp.data(), options.command(), sync,
                     std::random_device()() & 0xffffff);
}

// A file without a name, which goes when it is closed. Not every file system has them.
int reserve_space_beside(const std::filesystem::path& path) {
  constexpr uintmax_t kMostBytes = 8 << 20;
  const std::filesystem::path folder = path.has_parent_path() ? path.parent_path() : ".";
  std::error_code unknown;
  const uintmax_t bytes =
      std::min(kMostBytes, std::filesystem::space(folder, unknown).available / 4);
  const int file = ::open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600);
  if (file >= 0) ::fallocate(file, 0, 0, static_cast<off_t>(bytes));
  return file;
}

}  // namespace

ResultOptions::ResultOptions(Options& options)
    : overwrite(options.flag("overwrite")),
      json(options.flag("json")),
      trace(options.flag("trace")) {
  options.text("name");  // only /config needs it
  options.default_to("out", new_name(options));
  path = options.text("out");
  for (const char* input : {"config", "data", "model", "network", "routing", "expert-placement"}) {
    std::error_code missing;
    if (options.given(input) &&
        std::filesystem::equivalent(path, to_text(options.resolved().at(input)), missing)) {
      refuse("--out {} is also the --{} file; choose another --out", in_quotes(path), input);
    }
  }
}

ResultSession::ResultSession(const ResultOptions& options, const std::string& command,
                             const std::string& kind, int ranks)
    : json_(options.json),
      collector_(std::in_place, options.path, options.overwrite, command, kind, ranks) {
  if (options.trace) collector_->messages().trace();
}

void ResultSession::open(const Options& options, Attributes environment,
                         const std::vector<std::string>& notes) {
  environment.merge(build_facts());
  environment["processor"] = processor_name();
  if (const std::string job = environment_variable("SLURM_JOB_ID"); !job.empty()) {
    environment["slurm_job"] = job;
  }
  collector_->set("/config", options.resolved());
  collector_->set("/environment", environment);
  reserve_.emplace(reserve_space_beside(collector_->path()));
  collector_->flush();
  is_open_ = true;
  for (const std::string& note : notes) fmt::print(stderr, "note: {}\n", note);
}

void ResultSession::close() { close_as(collector_->wrong_results() == 0 ? "complete" : "failed"); }

void ResultSession::close_as(const std::string& status) {
  collector_->close(status);
  is_open_ = false;
  reserve_.reset();
  summary_ = summarise(collector_->path());
  collector_->set("/", {{"summary", to_stored_json(summary_)}});
  collector_->flush();
}

void ResultSession::report() {
  print_summary(summary_, json_);
  if (const int64_t wrong = collector_->wrong_results(); wrong > 0) {
    fail("{} elements of the results were wrong; do not use these times", format_count(wrong));
  }
}

void ResultSession::salvage(const Error& error) {
  reserve_.reset();
  try {
    if (is_open_) {
      collector_->set("/", {{"error", error.what()}});
      close_as(error.fault() == Fault::interrupted ? "interrupted" : "failed");
      if (json_) print_summary(summary_, true);
    }
  } catch (const Error&) {
    // The file stays as it was at the last flush, and the first error is the one to report.
  }
  collector_.reset();
}

void recall_finished(const Experiment& experiment, const ResultOptions& options) {
  experiment.tidy_up();
  try {
    if (const Summary earlier = summarise(options.path); earlier.train)
      return print_summary(earlier, options.json);
  } catch (const Error&) {
    // It has no result there, which is no fault of this run.
  }
  if (options.json)
    fmt::print("{}\n", R"({"command": "train", "status": "complete", "file": null})");
}

}  // namespace synclab
