// Times on the compute stream. On a CPU they are the host's; on a GPU they come from events, and
// can be read once the stream has got that far.
#pragma once

#include <utility>
#include <vector>

#include "transport/transport.h"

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

// Adds up stretches of the compute stream's time.
class Stopwatch {
 public:
  explicit Stopwatch(Transport& transport) : transport_(transport) {}

  template <class Work>
  void time(Work work) {
    const Stamp start(transport_);
    work();
    open_.emplace_back(start, Stamp(transport_));
    if (open_.size() % kStretchesPerLook == 0) settle();
  }

  // The sum of the stretches that the stream has finished.
  double sum_s() {
    settle();
    return sum_s_;
  }

  // The same, and then it starts again from 0.
  double take_s() {
    settle();
    return std::exchange(sum_s_, 0);
  }

 private:
  // A device keeps only its recent events.
  static constexpr size_t kStretchesPerLook = 256;

  void settle() {
    Device& device = transport_.device();
    std::erase_if(open_, [&](const auto& stretch) {
      if (!device.reached(stretch.second.event())) return false;
      sum_s_ += stretch.second.time_s(device) - stretch.first.time_s(device);
      return true;
    });
  }

  Transport& transport_;
  std::vector<std::pair<Stamp, Stamp>> open_;
  double sum_s_ = 0;
};

}  // namespace synclab
