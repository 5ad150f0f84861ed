// Deprecated; see experiments/launch/stop_signal.h.
#pragma once

#include "experiments/launch/stop_signal.h"
