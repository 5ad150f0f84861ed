// `synclab balance`: places and replicates experts from recorded loads.
#pragma once

#include "experiments/cli/options.h"

namespace synclab {

void run_balance(Options options);

}  // namespace synclab
