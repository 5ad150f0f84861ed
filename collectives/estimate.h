// Roughly what a schedule takes on a network, at any size, from one pass over its transfers. It
// needs no formula for each algorithm, so `auto` weighs a new one like the others.
#pragma once

#include "collectives/plan.h"
#include "network/topology.h"

namespace synclab {

class Estimate {
 public:
  Estimate(const Recipe& recipe, const Topology& topology);

  // Infinite for an algorithm that cannot make the collective.
  double time_s(int64_t count, int64_t element_bytes, int64_t chunk_bytes, int least_lanes) const;

 private:
  // A time that is fixed_s + bytes * s_per_byte, for the bytes of one slice.
  struct Line {
    double fixed_s = 0;
    double s_per_byte = 0;

    double at(double bytes) const { return fixed_s + bytes * s_per_byte; }
  };
  class Tally;

  bool serves_ = false;
  Cut cut_;
  Line path_;     // the way of the first chunk, hop by hop
  Line busiest_;  // the work of the link or device that has most
};

}  // namespace synclab
