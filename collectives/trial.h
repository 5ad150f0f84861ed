// What a collective takes alone on a network, found by running it in the simulator. An Estimate
// misses how messages queue behind each other, and can be twice too short.
#pragma once

#include <functional>

#include "collectives/plan.h"
#include "device/buffer.h"
#include "network/topology.h"

namespace synclab {

// `check_alive` is called often, and throws to stop it.
double trial_s(const Recipe& recipe, const Topology& topology, int64_t count, ElementType format,
               int64_t chunk_bytes, const std::function<void()>& check_alive);

}  // namespace synclab
