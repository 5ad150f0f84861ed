// The synclab program as a function, so that another main() can run it with more backends.
#pragma once

#include "runtime/backends.h"

namespace synclab {

// Returns the exit status.
int run_program(int argc, char** argv, const Backends& backends);

}  // namespace synclab
