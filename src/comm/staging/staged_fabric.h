// Lets a fabric that knows only host memory carry device memory. Backends keep several chunks in
// flight, so while one is on the wire the next is being copied out and the last copied in.
#pragma once

#include <memory>

#include "comm/fabric.h"
#include "comm/staging/stager.h"

namespace synclab {

std::unique_ptr<Fabric> make_staged_fabric(std::unique_ptr<Fabric> inner, Stager& stager);

}  // namespace synclab
