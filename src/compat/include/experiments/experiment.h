// Deprecated; see experiments/launch/experiment.h.
#pragma once

#include "experiments/backends.h"
#include "experiments/cli/options.h"
#include "experiments/exchanges.h"
#include "experiments/launch/experiment.h"
#include "experiments/progress_line.h"
#include "record/recorder.h"
