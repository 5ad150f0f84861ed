// What collectives take on a network, found by running them in the simulator. An Estimate misses
// how messages queue behind each other, and can be twice too short.
#pragma once

#include <functional>

#include "collectives/chooser.h"

namespace synclab {

// For buffers of `counts` elements that are all ready at once. `check_alive` is called often, and
// throws to stop it.
double trial_s(const Chooser::Choices& choices, std::span<const int64_t> counts,
               const Topology& topology, ElementType format, int64_t chunk_bytes,
               const std::function<void()>& check_alive);

}  // namespace synclab
