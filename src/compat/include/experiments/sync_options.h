// Deprecated; see experiments/options/sync_options.h.
#pragma once

#include "core/text.h"
#include "experiments/experiment.h"
#include "experiments/options/sync_options.h"
#include "train/partition.h"
#include "train/train_options.h"
