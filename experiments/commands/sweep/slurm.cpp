#include "experiments/commands/sweep/slurm.h"

#include <map>

#include "core/text.h"
#include "experiments/commands/sweep/shell_words.h"
#include "io/output_file.h"
#include "io/text_file.h"

namespace synclab::sweep {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kMark = "# Written by `synclab sweep --slurm`.";

// sbatch splits a directive at blanks, and heeds quotes, backslashes and #.
std::string directive(const std::string& key, const std::string& value) {
  std::string escaped;
  for (const char c : printable(value)) {
    if (c == '"' || c == '\\') escaped += '\\';
    escaped += c;
  }
  if (escaped.find_first_of(" \"'\\#") != std::string::npos) escaped = '"' + escaped + '"';
  return fmt::format("#SBATCH --{}{}{}\n", key, value.empty() ? "" : "=", escaped);
}

}  // namespace

void write_slurm_script(const fs::path& path, const Study& study, int tasks, const Words& command) {
  if (fs::exists(path) && TextFile(path, "script", 1 << 20).text().find(kMark) == kMark.npos) {
    refuse("{} exists and is not a sweep's script; give --slurm another name",
           in_quotes(path.string()));
  }
  std::map<std::string, std::string> settings{{"job-name", study.path.stem().string()},
                                              {"ntasks", std::to_string(tasks)}};
  for (const IniEntry& entry : study.slurm) {
    if (entry.key.size() < 2 ||
        entry.key.find_first_not_of("abcdefghijklmnopqrstuvwxyz-") != std::string::npos) {
      refuse("{}: expected a long option of sbatch, such as partition, not {}", entry.place,
             in_quotes(entry.key));
    }
    const std::string word = keyword(entry.value);
    settings[entry.key] = word == "on" || word == "yes" || word == "true" ? "" : entry.value;
    if (word == "off" || word == "no" || word == "false") settings.erase(entry.key);
  }

  std::string script = fmt::format(
      "#!/bin/sh\n{}\n# If the time runs out, submit it again: it runs what is missing.\n", kMark);
  for (const auto& [key, value] : settings) script += directive(key, value);
  script += fmt::format("\ncd {} || exit\nexec {}\n", shell_line({fs::current_path().string()}),
                        shell_line(command));
  write_file(path, script);
  fs::permissions(path, fs::perms::owner_exec, fs::perm_options::add);
}

}  // namespace synclab::sweep
