// `synclab plan`: ranks the ways to train a model on a network by their simulated step time.
#pragma once

#include "experiments/cli/options.h"
#include "runtime/backends.h"

namespace synclab {

void run_plan(Options options, const Backends& backends);

}  // namespace synclab
