#include "experiments/launch/launch.h"

#include <fmt/chrono.h>

#include <algorithm>
#include <ctime>
#include <random>

#include "core/text.h"
#include "core/units.h"
#include "experiments/report/report.h"

namespace synclab {
namespace {

// Sorts by time. The random part keeps apart the runs that a script starts in one second.
std::string new_name(const Options& options) {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  ::localtime_r(&now, &local);
  std::string sync = to_text(options.resolved().at(options.takes("sync") ? "sync" : "exchange"));
  std::ranges::replace(sync, ',', '+');
  return fmt::format("runs/{:%Y%m%d-%H%M%S}-{}-{}-{:06x}.h5", local, options.command(), sync,
                     std::random_device()() & 0xffffff);
}

}  // namespace

ResultOptions::ResultOptions(Options& options)
    : ResultSettings{.overwrite = options.flag("overwrite"),
                     .trace = options.flag("trace"),
                     .arguments = options.arguments()},
      json(options.flag("json")) {
  options.text("name");  // only /config needs it
  options.default_to("out", new_name(options));
  path = options.text("out");
  options.refuse_input_as_out();
}

void print_notes(const std::vector<std::string>& notes) {
  for (const std::string& note : notes) fmt::print(stderr, "note: {}\n", note);
}

void report(ResultFile& file, bool json) {
  if (file.summary()) print_summary(*file.summary(), json);
  if (const int64_t wrong = file.collector().wrong_results(); wrong > 0) {
    fail("{} elements of the results were wrong; do not use these times", format_count(wrong));
  }
}

void salvage(ResultFile& file, const Error& error, bool json) {
  file.salvage(error);
  if (json && file.summary()) print_summary(*file.summary(), true);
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
