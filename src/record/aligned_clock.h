// Puts every rank's times on one axis: seconds since the run began, by rank 0's clock, without the
// pauses for bookkeeping.
#pragma once

#include "comm/control.h"

namespace synclab {

class AlignedClock {
 public:
  // Collective.
  explicit AlignedClock(Transport& transport);

  // Collective. Costs nothing on one host, whose ranks share a clock.
  void align();

  // Collective. Leaves out the time since this rank stopped its work, at `stopped_s`. Ranks that
  // are `in_step` go on as far apart as they stopped. Others leave out only what all of them spent.
  void end_pause(double stopped_s, bool in_step);

  double aligned(double local_s) const;

  // On rank 0: how far a host's times may be off, from round trips and from the drift that was
  // seen.
  double error_bound_s() const { return error_bound_s_; }

 private:
  struct Pause {
    double end_s;
    double length_s;
  };

  double measure_offset(int host, int peer);

  Transport& transport_;
  Control control_;
  double origin_s_;
  double offset_s_ = 0;
  double paused_s_ = 0;
  std::vector<Pause> pauses_;
  std::vector<int> leaders_;       // by host: its first rank
  std::vector<double> offsets_s_;  // by host, on rank 0
  double error_bound_s_ = 0;
};

}  // namespace synclab
