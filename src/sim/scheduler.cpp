#include "sim/scheduler.h"

#include <algorithm>
#include <cmath>
#include <stdexcept>
#include <utility>

namespace synclab::sim {

void Scheduler::run(int count, const std::function<void(int)>& body, EventSource& source) {
  tasks_.resize(count);
  running_ = count;
  for (int index = 0; index < count; ++index) {
    tasks_[index].fiber = std::make_unique<Fiber>([this, index, &body] {
      try {
        body(index);
      } catch (const std::exception&) {
        if (!error_) error_ = std::current_exception();
      }
      --running_;
    });
    resume_at(0, index);
  }

  try {
    for (Actions round; running_ > 0 && !error_; round.clear()) {
      if (due_.empty()) advance(source);
      round.swap(due_);
      for (size_t i = 0; i < round.size() && running_ > 0 && !error_; ++i) round[i]();
    }
  } catch (const std::exception&) {
    error_ = std::current_exception();
  }
  for (Task& task : tasks_) task.fiber.reset();  // unwinds those that have not returned
  if (error_) std::rethrow_exception(error_);
}

void Scheduler::at(double time_s, std::function<void()> action) {
  if (time_s <= now_s_) {
    due_.push_back(std::move(action));
    return;
  }
  if (time_s != latest_.time_s) {
    if (free_slots_.empty()) {
      free_slots_.push_back(static_cast<int>(actions_.size()));
      actions_.emplace_back();
    }
    latest_ = {time_s, latest_.order + 1, free_slots_.back()};
    free_slots_.pop_back();
    batches_.push(latest_);
  }
  actions_[latest_.slot].push_back(std::move(action));
}

void Scheduler::sleep_until(int fiber, double time_s) {
  resume_at(time_s, fiber);
  tasks_[fiber].fiber->pause();
}

void Scheduler::wait_until(int fiber, double time_s) {
  Task& task = tasks_[fiber];
  if (std::exchange(task.woken, false)) return;
  task.waiting = true;
  task.deadline_s = time_s;
  if (!task.has_alarm) set_alarm(fiber);
  task.fiber->pause();
}

void Scheduler::wake(int fiber) {
  Task& task = tasks_[fiber];
  if (std::exchange(task.waiting, false)) {
    resume_at(now_s_, fiber);
  } else {
    task.woken = true;
  }
}

// Goes to the next instant at which anything happens.
void Scheduler::advance(EventSource& source) {
  const double event_s = source.next_event_s();
  now_s_ = batches_.empty() ? event_s : std::min(event_s, batches_.top().time_s);
  if (std::isinf(now_s_) && batches_.empty()) {
    throw std::logic_error("a fiber waits with no deadline");
  }
  for (; !batches_.empty() && batches_.top().time_s == now_s_; batches_.pop()) {
    Actions& batch = actions_[batches_.top().slot];
    for (std::function<void()>& action : batch) due_.push_back(std::move(action));
    batch.clear();
    free_slots_.push_back(batches_.top().slot);
  }
  if (event_s == now_s_) source.run_event();
}

void Scheduler::resume_at(double time_s, int fiber) {
  at(time_s, [this, fiber] { tasks_[fiber].fiber->resume(); });
}

// Nearly all waits end long before their deadlines, which only grow. So a fiber has one alarm,
// which is set again when it rings early, and the queue does not fill with stale ones.
void Scheduler::set_alarm(int fiber) {
  tasks_[fiber].has_alarm = true;
  at(tasks_[fiber].deadline_s, [this, fiber] {
    Task& task = tasks_[fiber];
    task.has_alarm = false;
    if (task.waiting) task.deadline_s > now_s_ ? set_alarm(fiber) : wake(fiber);
  });
}

}  // namespace synclab::sim
