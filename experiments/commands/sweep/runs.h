// The runs of a study: each point once for each repeat, in the order in which they start.
#pragma once

#include <string>
#include <vector>

#include "experiments/commands/sweep/launch.h"

namespace synclab::sweep {

struct Run {
  const Launch* launch = nullptr;
  int64_t repeat = 0;

  // "ring_workers=4_r0-" and then the key, which alone says which run a file is.
  std::string stem;
};

// A repeat goes through all points before the next begins, and every other one backwards, so a
// machine whose speed drifts treats the points alike.
std::vector<Run> list_runs(const std::vector<Launch>& launches, int64_t repeats);

// The key in a file's name, or "" if a sweep did not name it.
std::string key_of(const std::string& stem);

}  // namespace synclab::sweep
