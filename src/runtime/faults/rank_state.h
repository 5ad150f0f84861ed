// Where each rank stands when a job goes wrong, and the one error that follows from all of them.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "core/error.h"

namespace synclab {

struct RankState {
  enum class State : uint8_t {
    busy,       // its work has not looked up yet
    halted,     // it was at work, and stopped because the job is ending
    waiting,    // it was waiting then
    timed_out,  // it waited for the whole timeout
    failed,     // it has an error of its own
    silent,     // it does not answer
    dead,
  };

  State state = State::busy;
  std::string place;
  std::vector<int> peers;  // whom it waits for, as in Context::time_out()
  int64_t step = -1;
  int signal = 0;  // that it has received
  Fault fault = Fault::failed;
  std::string error;

  bool waits() const { return state == State::waiting || state == State::timed_out; }
};

// By rank. Nothing is known of those that are missing.
using RankStates = std::map<int, RankState>;

std::vector<int> ranks_in(const RankStates& states, RankState::State state);

// Names the first cause: a death, then a rank's own error, then the ranks at the end of the chains
// of waits, then a signal.
Error explain(const RankStates& states, double timeout_s);

}  // namespace synclab
