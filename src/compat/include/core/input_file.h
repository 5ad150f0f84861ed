// Deprecated; see io/input_file.h.
#pragma once

#include "core/descriptor.h"
#include "io/input_file.h"
