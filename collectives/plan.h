// A schedule compiled for one rank: its steps in the order in which they may start, each with the
// earlier ones that it must wait for. A plan serves buffers of any size.
#pragma once

#include <cstdint>
#include <vector>

#include "collectives/schedule.h"
#include "comm/group.h"

namespace synclab {

struct Plan {
  // A step starts only once all steps this far before it are done, which bounds what is in flight.
  static constexpr int kWindow = 16;

  // A slice in flight has this many tags, which its chunks share out.
  static constexpr int kTags = 32;

  static int tag_of(const Step& step) { return static_cast<int>(step.chunks.begin % kTags); }

  // Whether two steps of one rank must not be in flight together: for a buffer, or for a tag.
  static bool conflict(const Step& a, const Step& b);

  // Makes each step wait for the earlier ones with which it conflicts.
  void order_steps();

  Cut cut;
  std::vector<int> owned;   // the chunks of which this rank is the owner
  std::vector<Step> steps;  // with peers as ranks of the transport

  // For step i, bit b says that it waits for step i - kWindow + b.
  std::vector<uint32_t> waits_for;
};

// A collective by one algorithm, on a group.
struct AlgorithmSpec {
  Algorithm algorithm = nullptr;
  Collective collective = Collective::all_reduce;
  Group group;
  RankLayout seating;

  // Whether the algorithm can make this collective at all.
  bool is_sound() const;
};

// The plans of these members of the group, from one pass over the schedule.
std::vector<Plan> compile(const AlgorithmSpec& spec, Range members);

}  // namespace synclab
