// Where a command's result goes, and what the command prints of it.
#pragma once

#include <string>
#include <vector>

#include "experiments/cli/options.h"
#include "experiments/launch/experiment.h"
#include "runtime/result_file.h"

namespace synclab {

// The path is --out, or a new name under runs/.
struct ResultOptions : ResultSettings {
  bool json = false;

  // Refuses a path that is also one of the run's inputs.
  explicit ResultOptions(Options& options);
};

void print_notes(const std::vector<std::string>& notes);

// Prints the summary. Throws if a result was wrong.
void report(ResultFile& file, bool json);

// After an error.
void salvage(ResultFile& file, const Error& error, bool json);

// In place of a run that is finished: tidies up, and shows its result if --out names one.
void recall_finished(const Experiment& experiment, const ResultOptions& options);

}  // namespace synclab
