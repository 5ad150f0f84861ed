// Deprecated; see runtime/backends.h.
#pragma once

#include "collectives/plan_cache.h"
#include "ps/options.h"
#include "runtime/backends.h"
#include "train/activation_links.h"
#include "train/gradient_sync.h"
#include "transport/mpi/mpi_all_reduce.h"

namespace synclab {

using BackendSite = BackendContext;

}  // namespace synclab
