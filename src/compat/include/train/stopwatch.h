// Deprecated; see sync/stopwatch.h.
#pragma once

#include "sync/stopwatch.h"
#include "transport/transport.h"
