// Whether ranks, or the runs of a sweep, were given the same things.
#pragma once

#include <string>

#include "experiments/cli/options.h"
#include "transport/context.h"

namespace synclab {

// What a file or a folder holds, as a word. Anything else is itself.
std::string contents_of(const std::string& text);

// Collective. Refuses ranks that differ in their program, their options, the files that those
// name, or `facts`. A file may have another name on each host.
void require_same_setup(Context& context, const Options& options, const Attributes& facts);

}  // namespace synclab
