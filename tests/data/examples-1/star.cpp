// A star around rank 0: two hops, but the hub's port carries the buffer n - 1 times each way.
#include "experiments/own_backend.h"

static void star(synclab::Schedule& s) {
  s.cut(1);  // one chunk: the whole buffer
  for (int rank = 1; rank < s.ranks(); ++rank) s.reduce(0, rank, 0);
  for (int rank = 1; rank < s.ranks(); ++rank) s.copy(0, 0, rank);
}

SYNCLAB_BACKEND(star, "everybody talks to rank 0")
