#include "experiments/commands/sweep/slurm.h"

#include <algorithm>
#include <map>

#include "core/host.h"
#include "core/range.h"
#include "core/text.h"
#include "core/units.h"
#include "experiments/commands/sweep/shell_words.h"
#include "io/output_file.h"
#include "io/text_file.h"

namespace synclab::sweep {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kMark = "# Written by `synclab sweep --slurm`.";
constexpr int64_t kMostSlots = 1 << 20;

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

struct Host {
  std::string name;
  int64_t slots = 0;
};

// A host has a slot each time that it is named, unless its line says how many.
std::vector<Host> read_hosts(const std::string& hostfile) {
  const TextFile file(hostfile, "hostfile", 1 << 24);
  std::vector<Host> hosts;
  for (const std::string_view whole : split(file.text(), '\n')) {
    const std::string line(trim(whole.substr(0, whole.find('#'))));
    if (line.empty()) continue;
    const std::string name = line.substr(0, line.find_first_of(" \t"));
    auto host = std::ranges::find(hosts, name, &Host::name);
    if (host == hosts.end()) host = hosts.insert(host, {name});
    const auto slots = first_group(line, R"(\sslots\s*=\s*([0-9]+))");
    host->slots += slots ? parse_integer(*slots, 1, kMostSlots) : 1;
  }
  return hosts;
}

Words on_hosts(int ranks, const std::string& hostfile) {
  const std::vector<Host> hosts = read_hosts(hostfile);
  if (hosts.empty()) refuse("the hostfile {} names no host", in_quotes(hostfile));
  const bool is_plain = std::ranges::max(hosts, {}, &Host::slots).slots == 1;
  const int64_t each = is_plain ? ceil_div(ranks, std::ssize(hosts)) : hosts[0].slots;
  std::vector<std::string> names;
  for (const Host& host : hosts) {
    if (std::ssize(names) * each >= ranks || host.slots != hosts[0].slots) break;
    names.push_back(host.name);
  }
  if (std::ssize(names) * each < ranks) {
    refuse("srun needs {} slots, as many on each host; add hosts to {}, or even out its slots=",
           ranks, in_quotes(hostfile));
  }
  return {"--nodelist",        join(names, ","),
          "--nodes",           std::to_string(names.size()),
          "--ntasks-per-node", std::to_string(std::min<int64_t>(each, ranks))};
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

Words srun_placement(int ranks, const std::string& hostfile) {
  Words words;
  const std::string per_node = environment_variable("SLURM_NTASKS_PER_NODE");
  if (!hostfile.empty()) {
    words = on_hosts(ranks, hostfile);
  } else if (!per_node.empty()) {
    words = {"--nodes", std::to_string(ceil_div(ranks, parse_integer(per_node, 1, kMostSlots)))};
  }
  // From Slurm 22.05 on, srun may not inherit it from the allocation.
  if (const std::string cpus = environment_variable("SLURM_CPUS_PER_TASK"); !cpus.empty())
    words.insert(words.end(), {"--cpus-per-task", cpus});
  return words;
}

}  // namespace synclab::sweep
