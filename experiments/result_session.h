// A run's result file from its first flush to its summary, under any launcher. Only the rank that
// writes the file has one.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/descriptor.h"
#include "core/error.h"
#include "experiments/cli/options.h"
#include "experiments/experiment.h"
#include "record/collector.h"
#include "record/summary.h"

namespace synclab {

struct ResultOptions {
  std::string path;  // --out, or a new name under runs/
  bool overwrite = false;
  bool json = false;
  bool trace = false;

  // Refuses a path that is also one of the run's inputs.
  explicit ResultOptions(Options& options);
};

class ResultSession {
 public:
  // Refuses a file that cannot be written, but does not make it yet.
  ResultSession(const ResultOptions& options, const std::string& command, const std::string& kind,
                int ranks);

  Collector& collector() { return *collector_; }

  // Makes the file, and tells the user the notes.
  void open(const Options& options, Attributes environment, const std::vector<std::string>& notes);
  void close();

  // Prints the summary. Throws if a result was wrong.
  void report();

  // After an error: keeps what was measured, as far as that is still possible.
  void salvage(const Error& error);

 private:
  // Stores the summary too, so that a reader need not compute it again.
  void close_as(const std::string& status);

  bool json_;
  std::optional<Collector> collector_;
  std::optional<Descriptor> reserve_;  // of disk space, for the last flush after an error
  bool is_open_ = false;
  Summary summary_;
};

// In place of a run that is finished: tidies up, and shows its result if --out names one.
void recall_finished(const Experiment& experiment, const ResultOptions& options);

}  // namespace synclab
