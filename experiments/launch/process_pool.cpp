#include "experiments/launch/process_pool.h"

#include <algorithm>
#include <fstream>

namespace synclab {

bool ProcessPool::wait_for_room(Needs needs) {
  while (!running_.empty() && (is_interrupted_ || !has_room_for(needs))) {
    if (const int signal = signals_.take(); signal > 0 && signal != SIGCHLD) {
      is_interrupted_ = true;
      for (Running& each : running_) each.process.interrupt();
    }
    running_.remove_if([](Running& each) {
      const std::optional<Ending> ending = each.process.poll();
      if (ending) each.on_end(*ending);
      return ending.has_value();
    });
  }
  return !is_interrupted_;
}

bool ProcessPool::wait_for_all() { return wait_for_room({.cores = room_.cores + 1}); }

void ProcessPool::start(Needs needs, Words command, const std::string& log, double limit_s,
                        OnEnd on_end) {
  running_.emplace_back(needs, std::move(command), log, limit_s, std::move(on_end));
}

bool ProcessPool::has_room_for(Needs needs) const {
  for (const Running& each : running_) {
    needs.cores += each.needs.cores;
    needs.memory_bytes += each.needs.memory_bytes;
  }
  return needs.cores <= room_.cores && needs.memory_bytes <= room_.memory_bytes;
}

std::string tail_of(const std::string& log) {
  constexpr std::streamoff kMostBytes = 1 << 20;
  std::ifstream file(log, std::ios::ate);
  file.seekg(std::max<std::streamoff>(0, file.tellg() - kMostBytes));
  return {std::istreambuf_iterator<char>(file), {}};
}

}  // namespace synclab
