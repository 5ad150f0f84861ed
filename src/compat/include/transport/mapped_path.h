// Deprecated; see comm/mapped/mapped_path.h.
#pragma once

#include "comm/mapped/mapped_path.h"
#include "transport/arenas.h"
#include "transport/context.h"
#include "transport/fabric.h"
#include "transport/mailbox.h"
#include "transport/request.h"
