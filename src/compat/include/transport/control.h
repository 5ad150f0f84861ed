// Deprecated; see comm/control.h.
#pragma once

#include "comm/control.h"
#include "transport/group.h"
#include "transport/transport.h"
