// Deprecated; see sync/sync_setup.h.
#pragma once

#include "model/optimizer.h"
#include "model/parameters.h"
#include "sync/sync_setup.h"
#include "transport/group.h"
#include "transport/transport.h"
