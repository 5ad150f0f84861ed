// `synclab verify`: proves algorithms' plans, and sets their costs beside the lower bounds.
#pragma once

#include "experiments/cli/options.h"
#include "runtime/backends.h"

namespace synclab {

// Prints its table, and then throws if a plan is wrong.
void run_verify(Options options, const Backends& backends);

}  // namespace synclab
