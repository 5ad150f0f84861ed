#include "experiments/networks/presets.h"

#include <filesystem>

#include "core/error.h"
#include "core/text.h"
#include "network/rates.h"

// Each preset's name and then its text, both ended by a zero; an empty name ends the list.
asm(R"(
  .pushsection .rodata
synclab_network_presets:
  .irp name, ethernet-1g, ethernet-10g, ethernet-100g, a100, h100, mixed
  .asciz "\name"
  .incbin "experiments/networks/\name\().ini"
  .byte 0
  .endr
  .byte 0
  .popsection
)");
extern "C"
    [[gnu::visibility("hidden")]] const char synclab_network_presets[];  // NOLINT(*-c-arrays)

namespace synclab {
namespace {

struct Embedded {
  std::string_view name;
  std::string_view text;
};

std::vector<Embedded> embedded_presets() {
  std::vector<Embedded> presets;
  for (const char* next = synclab_network_presets; *next != 0;) {
    const std::string_view name = next;
    const std::string_view text = next + name.size() + 1;
    presets.push_back({name, text});
    next = text.data() + text.size() + 1;
  }
  return presets;
}

}  // namespace

std::vector<NetworkPreset> network_presets() {
  std::vector<NetworkPreset> presets;
  for (const auto& [name, text] : embedded_presets()) {
    presets.push_back({std::string(name), parse_network(text, name).description});
  }
  return presets;
}

Network find_network(std::string_view preset_or_file_or_rate) {
  const std::string word = keyword(preset_or_file_or_rate);
  std::vector<std::string> names;
  for (const auto& [name, text] : embedded_presets()) {
    if (word == name) return parse_network(text, name);
    names.emplace_back(name);
  }
  std::error_code unreadable;
  const auto status = std::filesystem::status(preset_or_file_or_rate, unreadable);
  const bool is_rate = word.find_first_of("+-0123456789") == 0;
  if (word.ends_with(".ini") ||
      (std::filesystem::exists(status) && !(is_rate && std::filesystem::is_directory(status)))) {
    return read_network(preset_or_file_or_rate);
  }
  if (is_rate) return network_of_rate(parse_rate(preset_or_file_or_rate));
  refuse("{} is no preset, file or rate; choose {}, an INI file, or a rate such as 200mbit",
         in_quotes(preset_or_file_or_rate), join(names, ", "));
}

}  // namespace synclab
