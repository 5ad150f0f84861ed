// Deprecated; see comm/all_to_all.h.
#pragma once

#include "comm/all_to_all.h"
#include "transport/group.h"
#include "transport/transport.h"

namespace synclab {

using Parcel = PeerBuffer;

}  // namespace synclab
