// Deprecated; see comm/scratch_pool.h.
#pragma once

#include "comm/scratch_pool.h"
#include "device/buffer.h"
