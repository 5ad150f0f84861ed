// Times on the compute stream. On a CPU they are the host's; on a GPU they come from events, and
// can be read once the stream has got that far.
#pragma once

#include <algorithm>
#include <utility>
#include <vector>

#include "comm/transport.h"

namespace synclab {

// The point that the compute stream will have reached when all work launched so far is done.
class Stamp {
 public:
  Stamp() = default;
  explicit Stamp(Transport& transport)
      : event_(transport.device().record(Stream::compute)), host_s_(transport.context().now_s()) {}

  Event event() const { return event_; }
  double host_s() const { return host_s_; }
  double time_s(Device& device) const { return device.time_of(event_).value_or(host_s_); }

 private:
  Event event_;
  double host_s_ = 0;
};

// Adds up stretches of the compute stream's time. Where those of two stopwatches nest, the time
// counts only for the inner one, so a step's parts add up. Each stretch is also a span of the step.
class Stopwatch {
 public:
  explicit Stopwatch(Transport& transport, Activity activity = Activity::wait)
      : transport_(transport), activity_(activity) {}

  template <class Work>
  void time(Work work) {
    time({}, work);
  }

  // What a wait is for, as in a Task.
  struct Awaited {
    std::string_view operation{};
    int layer = -1;
    int peer = -1;
  };

  template <class Work>
  void time(const Awaited& what, Work work) {
    SpanLog& spans = transport_.spans();
    const Stamp start(transport_);
    const Running running(*this);
    const Task outer = spans.enter({activity_, what.operation, what.layer, what.peer},
                                   start.event(), start.host_s());
    work();
    const Stamp end(transport_);
    spans.leave(outer, end.event(), end.host_s());
    add({start, end, 1});
    if (running.outer != nullptr) running.outer->add({start, end, -1});
  }

  // Takes back a part of a stretch.
  void leave_out(double seconds) { sum_s_ -= seconds; }

  // The sum of the stretches that the stream has finished.
  double sum_s() {
    settle();
    return sum_s_;
  }

  // The same, and then it starts again from 0.
  double take_s() {
    settle();
    return std::max(0.0, std::exchange(sum_s_, 0));  // rounding may leave less
  }

 private:
  // A device keeps only its recent events.
  static constexpr size_t kStretchesPerLook = 256;

  struct Stretch {
    Stamp start;
    Stamp end;
    double sign;
  };

  struct Running : Interface {
    explicit Running(Stopwatch& inner)
        : slot(inner.transport_.device().running_stopwatch), outer(std::exchange(slot, &inner)) {}
    ~Running() override { slot = outer; }

    Stopwatch*& slot;
    Stopwatch* outer;
  };

  void add(const Stretch& stretch) {
    open_.push_back(stretch);
    if (open_.size() % kStretchesPerLook == 0) settle();
  }

  void settle() {
    Device& device = transport_.device();
    std::erase_if(open_, [&](const Stretch& stretch) {
      if (!device.reached(stretch.end.event())) return false;
      sum_s_ += stretch.sign * (stretch.end.time_s(device) - stretch.start.time_s(device));
      return true;
    });
  }

  Transport& transport_;
  Activity activity_;
  std::vector<Stretch> open_;
  double sum_s_ = 0;
};

}  // namespace synclab
