// Deprecated; see runtime/hardware/requirements.h.
#pragma once

#include "runtime/hardware/requirements.h"
#include "transport/transport.h"
