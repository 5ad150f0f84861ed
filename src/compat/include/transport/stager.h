// Deprecated; see comm/staging/stager.h.
#pragma once

#include "comm/staging/stager.h"
#include "device/device.h"
#include "transport/scratch_pool.h"
