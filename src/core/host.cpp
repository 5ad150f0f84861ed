#include "core/host.h"

#include <sched.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <fstream>
#include <limits>
#include <string_view>

#include "core/text.h"

namespace synclab {
namespace {

utsname system_names() {
  utsname names{};
  ::uname(&names);
  return names;
}

}  // namespace

std::string system_field(const std::string& path, std::string_view label) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with(label)) return std::string(trim(line.substr(label.size())));
  }
  return "";
}

std::string environment_variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

std::string environment_settings(std::string_view prefix) {
  std::vector<std::string> found;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (std::string_view(*entry).starts_with(prefix)) found.emplace_back(*entry);
  }
  std::ranges::sort(found);
  return join(found, "\n");
}

double monotonic_s() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

std::string host_name() { return system_names().nodename; }

std::string boot_id() { return system_field("/proc/sys/kernel/random/boot_id"); }

std::string processor_name() {
  const std::string rest = system_field("/proc/cpuinfo", "model name");
  return rest.empty() ? system_names().machine : std::string(trim(rest.substr(1)));
}

std::vector<int> allowed_cores() {
  cpu_set_t set{};
  if (::sched_getaffinity(0, sizeof set, &set) != 0) return {0};
  std::vector<int> cores;
  for (int core = 0; core < CPU_SETSIZE; ++core) {
    if (CPU_ISSET(core, &set)) cores.push_back(core);
  }
  return cores;
}

int64_t available_memory_bytes() {
  constexpr int64_t kNoLimit = std::numeric_limits<int64_t>::max();
  const std::string group = "/sys/fs/cgroup" + system_field("/proc/self/cgroup", "0::");
  return std::min(
      leading_number(system_field("/proc/meminfo", "MemAvailable:"), kNoLimit / 1024) * 1024,
      leading_number(system_field(group + "/memory.max"), kNoLimit));
}

int64_t proportional_set_bytes() {
  return leading_number(system_field("/proc/self/smaps_rollup", "Pss:"), int64_t{0}) * 1024;
}

}  // namespace synclab
