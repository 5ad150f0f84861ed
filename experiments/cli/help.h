// The text of --help: what each command is for, an example, and its options in groups.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>

namespace synclab {

// The command whose help is wanted: `help train` and `simulate ... train --help` ask about train.
std::string help_topic(const std::string& command, std::span<const std::string> arguments);

// $COLUMNS, or else the terminal's width, or else 80.
size_t terminal_columns();

// For one command, or with any other word for the program. Lines are wrapped to `columns`, but to
// no fewer than 30 and no more than 120.
std::string help_text(std::string_view command, size_t columns);

}  // namespace synclab
