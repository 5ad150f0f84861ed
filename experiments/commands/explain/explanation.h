// What `explain` has found, and its two forms: for people, and as JSON.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "experiments/commands/explain/changes.h"

namespace synclab::explain {

struct Explanation {
  std::string subject;  // "a step"
  double step_s = 0;
  std::vector<Cause> causes;

  // Of the run as it is, which the changes are compared with. NaN if none were simulated.
  double simulated_s = kUnknown;
  std::vector<std::string> assumptions;
  Advice advice;

  std::vector<std::string> notes;
};

std::string in_words(const Summary& run, const Explanation& found);
std::string as_json(const Summary& run, const Explanation& found);

}  // namespace synclab::explain
