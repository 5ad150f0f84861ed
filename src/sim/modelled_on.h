// A modelled device that keeps a rank's time.
#pragma once

#include <utility>

#include "comm/context.h"
#include "device/modelled/modelled_device.h"
#include "network/topology.h"

namespace synclab {

// Fills in the options' clock.
inline std::unique_ptr<Device> make_modelled_on(Context& context, ModelledOptions options) {
  options.now_s = [&context] { return context.now_s(); };
  options.sleep = [&context](double seconds) { context.sleep(seconds); };
  options.wake_by = [&context](double time_s) { context.wake_by(time_s); };
  return make_modelled_device(std::move(options));
}

inline ModelledOptions modelled_speed(const std::optional<Topology>& topology, int rank) {
  if (!topology) return {};
  const DeviceSpeed& speed = topology->device(rank);
  const Network& network = topology->network();
  return {.speed = speed,
          .slowdown = network.device.flops_per_s / speed.flops_per_s,
          .memory_bytes = static_cast<int64_t>(network.device_memory_bytes)};
}

}  // namespace synclab
