// A benchmark's inputs: small whole numbers, so that their sum is exact in any order and every
// element of every result can be checked. They differ by worker, position and round.
#pragma once

#include <span>

#include "collectives/schedule.h"
#include "device/device.h"

namespace synclab {

class BenchInputs {
 public:
  BenchInputs(Device& device, int workers, int64_t largest_count, uint64_t seed,
              Collective collective, ElementType wire);

  // Complete when it returns. `owned` is as in AllReduce.
  void fill(const Buffer& values, int worker, int64_t round, std::span<const Range> owned);

  // How many of the elements that this worker should have differ from the sum over all workers.
  int64_t count_wrong(const Buffer& values, int64_t round, std::span<const Range> owned);

 private:
  kernels::Pattern pattern(int worker, int64_t round) const;
  kernels::Pattern sum(int64_t round) const;
  void write(const kernels::Pattern& pattern, const Buffer& values);

  Device& device_;
  int workers_;
  Collective collective_;
  bool is_narrow_;
  Allocation table_;
  Allocation wrong_;
  Allocation sums_;  // for half an all-reduce
};

}  // namespace synclab
