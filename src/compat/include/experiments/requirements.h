// Deprecated; see runtime/requirements.h.
#pragma once

#include "runtime/requirements.h"
#include "transport/transport.h"
