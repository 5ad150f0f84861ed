// A call of a communicator while it runs: stages that follow one another.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "record/records.h"

namespace synclab {

class CommunicatorState;

struct Operation {
  struct Stage {
    std::function<void()> start;
    std::function<bool()> is_done;
  };

  void then(std::function<void()> start, std::function<bool()> is_done = {}) {
    stages.push_back({std::move(start), std::move(is_done)});
  }

  // True once it is done.
  bool advance() {
    for (; next < stages.size(); ++next, has_started = false) {
      if (!std::exchange(has_started, true)) stages[next].start();
      if (stages[next].is_done && !stages[next].is_done()) return false;
    }
    return true;
  }

  const char* name = "";
  std::shared_ptr<CommunicatorState> communicator{};  // until it is done
  bool is_collective = true;
  OperationRecord record{};
  double ready_s = 0;

  std::vector<Stage> stages{};
  size_t next = 0;
  bool has_started = false;
  bool is_completed = false;

  std::shared_ptr<CommunicatorState> made{};  // by a split
};

}  // namespace synclab
