#include "experiments/cli/launcher_line.h"

#include "core/error.h"
#include "core/units.h"
#include "experiments/cli/option_table.h"
#include "network/network.h"

namespace synclab {

LauncherLine parse_launcher_line(const std::string& launcher,
                                 const std::vector<std::string>& words) {
  LauncherLine line;
  for (size_t i = 0; i < words.size(); ++i) {
    const std::string& word = words[i];
    const bool is_value = i > 0 && words[i - 1] == "--network";
    if ((word == "-np" || word == "--np") && i + 1 < words.size()) {
      try {
        line.ranks = static_cast<int>(parse_integer(words[++i], 1, kMostNetworkRanks));
      } catch (const Error& error) {
        refuse("-np: {}", error.what());
      }
    } else if (line.command.empty() && !is_value && find_option("transport")->applies_to(word)) {
      line.command = word;
    } else {
      line.arguments.push_back(word);
    }
  }
  if (line.ranks == 0 || line.command.empty()) {
    refuse("{} is missing; usage: synclab {} {}", line.ranks == 0 ? "-np" : "the command", launcher,
           find_command(launcher)->arguments);
  }
  return line;
}

}  // namespace synclab
