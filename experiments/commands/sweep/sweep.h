// `synclab sweep`: runs what a study asks for and its folder lacks.
#pragma once

#include <string>
#include <vector>

#include "runtime/backends.h"

namespace synclab {

// Returns the exit status: 1 if a run failed.
int run_sweep(const std::vector<std::string>& arguments, const Backends& backends);

}  // namespace synclab
