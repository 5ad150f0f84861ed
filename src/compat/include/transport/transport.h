// Deprecated; see comm/transport.h.
#pragma once

#include "comm/transport.h"
#include "device/device.h"
#include "transport/context.h"
#include "transport/fabric.h"
#include "transport/mapped_path.h"
#include "transport/request.h"
#include "transport/scratch_pool.h"
#include "transport/stager.h"
#include "transport/traffic.h"
