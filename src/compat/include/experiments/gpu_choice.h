// Deprecated; see runtime/hardware/gpu_choice.h.
#pragma once

#include "device/gpu.h"
#include "runtime/hardware/gpu_choice.h"
#include "transport/context.h"
#include "transport/group.h"
