// Deprecated; see train/checkpoint/checkpoint_folder.h.
#pragma once

#include "train/checkpoint.h"
#include "train/checkpoint/checkpoint_folder.h"
#include "transport/context.h"
