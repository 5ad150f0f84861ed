// Every command and option, once: the parser, --help and /config all read these tables.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace synclab {

struct CommandSpec {
  std::string_view name;
  std::string_view arguments;  // "" for a command that takes only options
  std::string_view help;
};

// The headings of --help and of docs/reference/options.md.
enum class OptionGroup : uint8_t {
  general,
  training,
  benchmarks,
  communication,
  server,
  local_sgd,
  parallelism,
  experts,
  checkpoints,
  network,
  stragglers,
  simulator,
  devices,
  calibration,
  balancing,
  sweeps,
};

struct OptionSpec {
  std::string_view name;
  char letter;                // or 0
  std::string_view value;     // what it takes; "" for a flag, "a|b" for a choice
  std::string_view fallback;  // the default; "" where there is none, or `help` ends in one
  std::string_view commands;  // those that take it, separated by blanks
  std::string_view help;      // help.cpp rewords it for commands to which it means something else
  OptionGroup group = OptionGroup::general;

  bool applies_to(std::string_view command) const;
  bool takes_a_file() const;
};

std::span<const CommandSpec> command_table();
std::span<const OptionSpec> option_table();

// Null for an unknown name.
const CommandSpec* find_command(std::string_view name);
const OptionSpec* find_option(std::string_view name);
const OptionSpec* find_key(std::string_view name_or_letter);

}  // namespace synclab
