// Deprecated; see comm/context.h.
#pragma once

#include "comm/context.h"
#include "core/interface.h"
