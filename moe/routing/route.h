// A route: one token on its way to one expert. Lists of them stay in a device's memory.
#pragma once

#include <cstdint>

#include "device/kernels/routes.h"

namespace synclab::moe {

using kernels::kNone;
using kernels::Route;

inline constexpr int64_t kRouteBytes = sizeof(Route);

struct RouteList {
  const Route* routes = nullptr;
  int64_t size = 0;
};

}  // namespace synclab::moe
