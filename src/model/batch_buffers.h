// A micro-batch's tokens on their way to the device, and its losses on their way back. Both go
// through pinned memory, so the host waits for neither.
#pragma once

#include <deque>
#include <vector>

#include "model/model.h"

namespace synclab {

class BatchBuffers {
 public:
  // Tokens are numbered within `words`, this tensor-parallel rank's part of the vocabulary, and are
  // negative outside it.
  BatchBuffers(Device& device, int64_t most_tokens, Range words);

  void upload(const Batch& batch);
  const int32_t* inputs() const { return tokens_.integers(); }
  const int32_t* targets() const { return inputs() + count_; }

  // The rows in the order of their inputs. The host sorts them while the device computes.
  const int32_t* upload_order();

  // One for each token. Once all are written, total() adds them up, and if they are `counted`, adds
  // that to the running sum.
  float* losses() const { return losses_.floats(); }
  void total(bool counted);

  // These wait for the device.
  double latest_total();
  double take_running_sum();

 private:
  struct Totals {
    double running;
    double latest;
  };
  struct Upload {
    Allocation pinned;
    Event done;
  };

  void copy_in(std::span<const int32_t> values, int64_t first);
  const Totals& totals_on_host();

  Device& device_;
  Range words_;
  int64_t count_ = 0;
  std::vector<int32_t> host_tokens_;
  std::deque<Upload> uploads_;  // the oldest first
  Allocation tokens_;
  Allocation losses_;
  Allocation totals_;  // and then their scratch
  Allocation host_totals_;
  bool is_running_ = false;
};

}  // namespace synclab
