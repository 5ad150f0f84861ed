// Commands as a shell would read them. The sweep itself starts none through a shell.
#pragma once

#include <string>
#include <string_view>

#include "experiments/launch/process.h"

namespace synclab::sweep {

// A line from which a POSIX shell reads exactly these words.
std::string shell_line(const Words& words);

// Splits at blanks outside quotes. Nothing is expanded.
Words split_words(std::string_view line);

}  // namespace synclab::sweep
