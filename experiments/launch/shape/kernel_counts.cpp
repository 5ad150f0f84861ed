// What the kernel has dropped and sent again on a shaped node's links.
#include <algorithm>
#include <fstream>
#include <limits>

#include "core/error.h"
#include "core/text.h"
#include "core/units.h"
#include "experiments/launch/process.h"
#include "experiments/launch/shape/shape.h"
#include "experiments/launch/shape/wiring.h"

namespace synclab {
namespace {

int64_t parse_count(std::string_view text) {
  return parse_integer(text, 0, std::numeric_limits<int64_t>::max());
}

std::string queue_statistics(const std::string& space) {
  const auto [succeeded, output] =
      run_captured({find_program("tc"), "-n", space, "-s", "qdisc", "show"});
  if (!succeeded) fail("cannot read the kernel's queues, as tc says {}", in_quotes(trim(output)));
  return output;
}

// From "qdisc tbf 1: dev port3 root ... (dropped 12, overlimits ...". 0 with no such device.
int64_t drops_on(const std::string& device, std::string_view statistics) {
  constexpr std::string_view kMark = "(dropped ";
  const size_t mark = statistics.find(kMark, statistics.find(fmt::format(" dev {} root", device)));
  if (mark == std::string_view::npos) return 0;
  return parse_count(split(statistics.substr(mark + kMark.size()), ',')[0]);
}

// Each protocol has a line of names and then one of values.
int64_t retransmitted_segments() {
  std::ifstream file("/proc/self/net/snmp");
  for (std::string names, values; std::getline(file, names) && std::getline(file, values);) {
    const auto columns = split(names, ' ');
    const auto column = std::ranges::find(columns, "RetransSegs");
    if (column != columns.end())
      return parse_count(split(values, ' ').at(column - columns.begin()));
  }
  fail("cannot read the kernel's count of retransmissions from /proc/self/net/snmp");
}

}  // namespace

KernelCounts read_kernel_counts(int node) {
  const std::string switches = queue_statistics(shape::kSwitchNamespace);
  const auto at_switch = [&](const char* device) {
    return drops_on(device + std::to_string(node), switches);
  };
  return {.drops = at_switch("port") +
                   drops_on(shape::kNodeDevice, queue_statistics(shape::node_namespace(node))),
          .uplink_drops = at_switch("up") + at_switch("down"),
          .retransmissions = retransmitted_segments()};
}

}  // namespace synclab
