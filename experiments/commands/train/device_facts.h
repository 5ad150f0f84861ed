// What a training run's devices say of themselves, for the result file. All ranks make each call.
#pragma once

#include <set>
#include <string>

#include "experiments/launch/experiment.h"

namespace synclab {

// The attributes `peak_flops_per_s` of all workers together, and `device_memory_bytes` of the
// smallest; neither if some worker's is not known.
void record_peaks(const Rank& rank, const Group& workers, ElementType precision);

// The attribute `attention`, and a warning from rank 0 for each new reason why cuDNN did not run.
class AttentionLog {
 public:
  AttentionLog(const Rank& rank, bool works, bool deterministic)
      : rank_(rank), works_(works), deterministic_(deterministic) {}

  void record();

 private:
  const Rank& rank_;
  bool works_;
  bool deterministic_;
  std::set<std::string> warned_;
};

}  // namespace synclab
