// Deprecated names. This is installed at the end of our header of the same path.
#include "train/checkpoint_folder.h"
#include "train/gradient_sync.h"
