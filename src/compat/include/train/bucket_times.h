// Deprecated; see sync/bucket_times.h.
#pragma once

#include "model/parameters.h"
#include "sync/bucket_times.h"
