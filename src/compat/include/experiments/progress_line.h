// Deprecated; see experiments/launch/progress_line.h.
#pragma once

#include "experiments/launch/progress_line.h"
#include "record/collector.h"
