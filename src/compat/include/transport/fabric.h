// Deprecated; see comm/fabric.h.
#pragma once

#include "comm/fabric.h"
#include "core/attributes.h"
#include "core/interface.h"
#include "device/buffer.h"
