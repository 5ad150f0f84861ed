// How long something of a size took.
#pragma once

#include <cstdint>

namespace synclab {

struct Timing {
  int64_t bytes = 0;
  double time_s = 0;

  bool operator==(const Timing&) const = default;
};

}  // namespace synclab
