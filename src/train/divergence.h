// Stops a run whose gradient is no longer finite, and says where that began.
//
// A sum does not tell whose term was bad, and it is made in place. But a value that is not finite
// spreads through the rest of a backward pass, so the norm of one small tensor at its end, taken
// before it is summed, tells each worker whether it is the one. All else is read only after a
// failure.
#pragma once

#include "record/records.h"
#include "train/sync_set.h"

namespace synclab {

class DivergenceDetector {
 public:
  // Takes the first gain of a norm that this worker has.
  DivergenceDetector(Transport& transport, const SyncSet& syncs);

  // In the whole model; -1 for none.
  int tensor() const { return tensor_; }

  // With that tensor's gradient, once it is complete and before it is released.
  void look(const float* gradient);

  // After the step, once the device has caught up. Fails if this worker's own loss or gradient was
  // not finite.
  void check(const StepRecord& record);

 private:
  Device& device_;
  const SyncSet& syncs_;
  int tensor_ = -1;
  std::string name_;
  int64_t count_ = 0;   // of the values in one look
  int64_t looks_ = 0;   // in this step
  Allocation squares_;  // by look
  Allocation host_squares_;
};

// For a rank that found the summed gradient not finite. A worker that knows itself to be the cause
// ends the job first.
[[noreturn]] void fail_for_sum(Transport& transport, const SyncSet& syncs, int64_t step);

}  // namespace synclab
