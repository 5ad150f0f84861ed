// Deprecated; see train/parallel/activation_links.h.
#pragma once

#include "record/recorder.h"
#include "train/grid.h"
#include "train/parallel/activation_links.h"
#include "train/stopwatch.h"
#include "transport/all_reduce.h"
#include "transport/control.h"
