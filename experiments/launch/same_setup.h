// Whether ranks, or the runs of a sweep, were given the same things.
#pragma once

#include <string>

#include "comm/context.h"
#include "experiments/cli/options.h"

namespace synclab {

// What the file or folder holds that an option's `value` names, as a word. Any other is itself.
std::string contents_of(const std::string& option, const std::string& value);

// Collective. Refuses ranks that differ in their program, their options, the files that those
// name, or `facts`. A file may have another name on each host.
void require_same_setup(Context& context, const Options& options, const Attributes& facts);

}  // namespace synclab
