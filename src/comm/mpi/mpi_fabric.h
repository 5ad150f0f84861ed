// The portable fabric: MPI's point-to-point messages, and its shared windows for mapping.
#pragma once

#include <memory>

#include "comm/context.h"
#include "comm/fabric.h"

namespace synclab {

// Collective.
std::unique_ptr<Fabric> make_mpi_fabric(Context& context);

}  // namespace synclab
