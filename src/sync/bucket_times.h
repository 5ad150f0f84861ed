// A step's time in communication, shared out among its buckets so that their times add up.
#pragma once

#include <algorithm>
#include <span>

#include "model/parameters.h"

namespace synclab {

// A bucket's operation on this rank, on its context's clock.
struct OperationTimes {
  double ready_s = 0;
  double start_s = 0;
  double end_s = 0;
  const char* choice = nullptr;  // the algorithm, where the backend picks one

  // Where a bucket has several operations a step.
  int bucket = -1;
  const char* operation = nullptr;
  Phase phase = Phase::backward;
};

// In turn, an operation starts when its gradients are ready and the one before it has ended.
inline void start_in_turn(std::span<OperationTimes> times) {
  for (size_t i = 0; i < times.size(); ++i) {
    times[i].start_s = i == 0 ? times[i].ready_s : std::max(times[i].ready_s, times[i - 1].end_s);
  }
}

// By priority, each moment belongs to the latest bucket that is open. An operation's start is put
// as long before its end as the moments that belong to it.
inline void start_by_priority(std::span<OperationTimes> times) {
  for (size_t i = 0; i < times.size(); ++i) {
    const double end_s = times[i].end_s;
    double own_s = 0;
    double from_s = times[i].ready_s;
    for (size_t later = i + 1; later < times.size() && from_s < end_s; ++later) {
      own_s += std::max(0.0, std::min(times[later].ready_s, end_s) - from_s);
      from_s = std::max(from_s, times[later].end_s);
    }
    times[i].start_s = end_s - own_s - std::max(0.0, end_s - from_s);
  }
}

}  // namespace synclab
