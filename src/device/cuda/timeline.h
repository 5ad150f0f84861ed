// A CUDA stream with numbered events.
#pragma once

#include <cstdint>
#include <deque>
#include <utility>

#include "device/cuda/check.h"

namespace synclab::cuda {

class Timeline {
 public:
  // An urgent stream's kernels get the next free multiprocessors.
  explicit Timeline(bool urgent);

  cudaStream_t stream() const { return stream_.get(); }

  // Events are numbered from 1, and only the latest are kept. So before record(), the event that it
  // displaces must have been reached.
  int64_t displaced_next() const;
  int64_t record();

  // The events since the call before this one are kept too, so a long step can still be timed.
  void end_step() { needed_from_ = std::exchange(step_from_, recorded_); }

  bool reached(int64_t number);
  cudaEvent_t event(int64_t number) const;

 private:
  static constexpr int64_t kLeastKept = 8192;
  static constexpr int64_t kMostKept = 1 << 22;

  int64_t oldest() const { return recorded_ + 1 - std::ssize(events_); }

  OwnedStream stream_;
  std::deque<OwnedEvent> events_;
  int64_t recorded_ = 0;
  int64_t reached_ = 0;
  int64_t step_from_ = 0;
  int64_t needed_from_ = 0;
};

}  // namespace synclab::cuda
