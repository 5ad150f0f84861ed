// Deprecated; see sync/gradient_sync.h.
#pragma once

#include "sync/gradient_sync.h"
#include "train/bucket_times.h"
#include "train/stopwatch.h"
#include "train/sync_setup.h"
