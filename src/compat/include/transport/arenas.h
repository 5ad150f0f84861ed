// Deprecated; see comm/mapped/arenas.h.
#pragma once

#include "comm/mapped/arenas.h"
#include "device/device.h"
#include "transport/context.h"
#include "transport/fabric.h"
