// The options of --sync ps.
#pragma once

#include <string>

#include "experiments/cli/options.h"
#include "ps/options.h"

namespace synclab {

ps::Options read_ps_options(Options& options, int ranks, int64_t local_steps);

// For a run with no parameter server. Nonsense is still refused, and so is a consistency that a
// collective cannot give. Returns a warning about the rest, or "".
std::string pass_over_ps_options(Options& options, int ranks);

}  // namespace synclab
