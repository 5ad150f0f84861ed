// Deprecated; see comm/mpi/mpi_all_reduce.h.
#pragma once

#include "comm/mpi/mpi_all_reduce.h"
#include "transport/all_reduce.h"
#include "transport/group.h"
#include "transport/mpi/mpi_world.h"
