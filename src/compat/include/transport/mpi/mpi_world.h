// Deprecated; see runtime/mpi_world.h.
#pragma once

#include "core/attributes.h"
#include "core/error.h"
#include "runtime/mpi_world.h"
#include "transport/context.h"
