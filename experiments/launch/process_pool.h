// Runs programs side by side, as far as the cores and the memory reach.
#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <string>

#include "experiments/launch/process.h"

namespace synclab {

// What a program takes of this machine.
struct Needs {
  int64_t cores = 0;
  int64_t memory_bytes = 0;  // roughly
};

// A signal that stops a job interrupts all programs. Both waits then return false, once those have
// ended.
class ProcessPool {
 public:
  using OnEnd = std::function<void(const Ending&)>;

  explicit ProcessPool(Needs room) : room_(room) {}

  // A program that needs more than all the room runs alone.
  bool wait_for_room(Needs needs);
  bool wait_for_all();

  // As a LoggedProcess. One of the waits calls `on_end`.
  void start(Needs needs, Words command, const std::string& log, double limit_s, OnEnd on_end);

 private:
  struct Running {
    Running(Needs its_needs, Words command, const std::string& log, double limit_s, OnEnd then)
        : needs(its_needs), on_end(std::move(then)), process(std::move(command), log, limit_s) {}

    Needs needs;
    OnEnd on_end;
    LoggedProcess process;
  };

  bool has_room_for(Needs needs) const;

  HeldSignals signals_;
  Needs room_;
  std::list<Running> running_;
  bool is_interrupted_ = false;
};

// The end of a program's output, which is where it says what went wrong.
std::string tail_of(const std::string& log);

}  // namespace synclab
