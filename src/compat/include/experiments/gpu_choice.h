// Deprecated; see runtime/gpu_choice.h.
#pragma once

#include "device/gpu.h"
#include "runtime/gpu_choice.h"
#include "transport/context.h"
#include "transport/group.h"
