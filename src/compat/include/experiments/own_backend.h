// Deprecated; see runtime/own_backend.h.
#pragma once

#include "collectives/schedule.h"
#include "collectives/seating.h"
#include "moe/scheme.h"
#include "runtime/own_backend.h"
