// Runs `synclab simulate` for the commands that compare many simulations, several at a time.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "experiments/launch/process.h"
#include "experiments/launch/progress_line.h"
#include "io/temporary_folder.h"
#include "network/network.h"
#include "record/summary/summary.h"

namespace synclab {

Words joined(Words words, const Words& more);

class Simulator {
 public:
  struct Outcome {
    std::optional<Summary> summary;  // whose file lasts until the next run()
    std::string failure;
  };

  // `command` is train, bench or exchange.
  Simulator(std::string command, int ranks) : command_(std::move(command)), ranks_(ranks) {}

  // The options that name this network.
  Words store(const Network& network);

  // One simulation for each list of options. `bytes_each` of memory may limit how many run at once.
  std::vector<Outcome> run(const std::vector<Words>& options, int64_t bytes_each = 0);

 private:
  std::string new_path(const char* kind);

  std::string command_;
  int ranks_;
  TemporaryFolder folder_;
  int files_ = 0;
  std::vector<std::string> results_;
  ProgressLine progress_;
  int64_t asked_ = 0;
  int64_t done_ = 0;
};

}  // namespace synclab
