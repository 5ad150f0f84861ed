// Deprecated; see comm/traffic.h.
#pragma once

#include "comm/traffic.h"
