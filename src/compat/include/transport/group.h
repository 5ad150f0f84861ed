// Deprecated; see comm/group.h.
#pragma once

#include "comm/group.h"
