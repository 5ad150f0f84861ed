// Deprecated; see train/checkpoint/checkpoint.h.
#pragma once

#include "model/parameters.h"
#include "train/checkpoint/checkpoint.h"
#include "train/checkpoint_part.h"
