// Deprecated names. This is installed at the end of our header of the same path.
#include "experiments/backends.h"
