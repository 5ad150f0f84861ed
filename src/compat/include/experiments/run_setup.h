// Deprecated; see experiments/launch/run_setup.h.
#pragma once

#include "experiments/experiment.h"
#include "experiments/launch/run_setup.h"
#include "network/topology.h"
