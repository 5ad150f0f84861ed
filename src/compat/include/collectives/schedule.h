// Deprecated names. This is installed at the end of our header of the same path.
#include "collectives/seating.h"
