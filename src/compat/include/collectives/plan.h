// Deprecated names. This is installed at the end of our header of the same path.
#include "collectives/plan.h"
#include "transport/group.h"

namespace synclab {

using Recipe = AlgorithmSpec;

}  // namespace synclab
