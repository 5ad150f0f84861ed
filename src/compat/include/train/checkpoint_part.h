// Deprecated; see train/checkpoint/checkpoint_part.h.
#pragma once

#include "core/checksum.h"
#include "core/descriptor.h"
#include "core/error.h"
#include "core/input_file.h"
#include "core/range.h"
#include "train/checkpoint/checkpoint_part.h"
