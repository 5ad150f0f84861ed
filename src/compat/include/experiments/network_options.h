// Deprecated; see experiments/options/network_options.h.
#pragma once

#include "device/modelled/modelled_device.h"
#include "experiments/cli/options.h"
#include "experiments/options/network_options.h"
#include "network/topology.h"
