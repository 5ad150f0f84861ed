// Deprecated; see collectives/rank_layout.h.
#pragma once

#include "collectives/rank_layout.h"
#include "transport/group.h"

namespace synclab {

using Seating = RankLayout;

}  // namespace synclab
