// Runs fibers and timed actions in one thread, in the order of virtual time.
#pragma once

#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <queue>
#include <vector>

#include "sim/fiber.h"

namespace synclab::sim {

// Events whose times change with what the fibers do, and so cannot be given in advance.
class EventSource : public Interface {
 public:
  // Asked once all that is due at an instant has run. Infinite if there is no event.
  virtual double next_event_s() = 0;
  virtual void run_event() = 0;
};

class Scheduler {
 public:
  double now_s() const { return now_s_; }

  // Runs body(0) to body(count - 1) as fibers until all have returned. The first exception
  // unwinds the others and is thrown on.
  void run(int count, const std::function<void(int)>& body, EventSource& source);

  // Actions of one time run in the order in which they were given.
  void at(double time_s, std::function<void()> action);

  // From a fiber: gives way until `time_s`, or for wait_until(), until woken if that is sooner.
  void sleep_until(int fiber, double time_s);
  void wait_until(int fiber, double time_s);

  // Ends the fiber's wait_until(), or its next one if it is not in one.
  void wake(int fiber);

 private:
  struct Task {
    std::unique_ptr<Fiber> fiber;
    bool waiting = false;
    bool woken = false;
    double deadline_s = 0;
    bool has_alarm = false;
  };

  // Actions that were given in a row for one time. Ranks in step make these long and few.
  struct Batch {
    double time_s;
    uint64_t order;
    int slot;  // in `actions_`

    bool operator>(const Batch& other) const {
      return time_s != other.time_s ? time_s > other.time_s : order > other.order;
    }
  };

  using Actions = std::vector<std::function<void()>>;

  void advance(EventSource& source);
  void resume_at(double time_s, int fiber);
  void set_alarm(int fiber);

  double now_s_ = 0;
  Actions due_;  // now
  std::priority_queue<Batch, std::vector<Batch>, std::greater<>> batches_;
  Batch latest_{};
  std::vector<Actions> actions_;
  std::vector<int> free_slots_;
  std::vector<Task> tasks_;
  int running_ = 0;
  std::exception_ptr error_;
};

}  // namespace synclab::sim
