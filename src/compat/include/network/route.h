// Deprecated; see network/path.h.
#pragma once

#include "network/path.h"

namespace synclab {

using Route = Path;

}  // namespace synclab
