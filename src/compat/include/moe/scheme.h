// Deprecated; see moe/exchanges/scheme.h.
#pragma once

#include "device/buffer.h"
#include "moe/exchanges/scheme.h"

namespace synclab {

namespace moe {
using Cargo = Payload;
using Carrier = AllToAllKind;
}  // namespace moe

}  // namespace synclab
