// Deprecated; see comm/all_reduce.h.
#pragma once

#include "comm/all_reduce.h"
#include "core/interface.h"
#include "device/buffer.h"
