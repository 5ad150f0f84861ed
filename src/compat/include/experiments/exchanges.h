// Deprecated; see runtime/exchanges.h.
#pragma once

#include "moe/scheme.h"
#include "runtime/exchanges.h"
#include "transport/all_to_all.h"
#include "transport/mpi/mpi_all_reduce.h"

namespace synclab {

using LibrarySite = AllToAllContext;

}  // namespace synclab
