// A ring that uses both directions. Chunk c collects its sum on rank c from both sides, and is
// handed back out to both. That is the plain ring's bytes in half its hops.
#include "runtime/own_backend.h"

namespace synclab {
namespace {

void two_way_ring(Schedule& s) {
  const int n = s.ranks();
  s.cut(n);
  // TODO: s.reduce(chunk, from, to) and s.copy(chunk, from, to), as in
  // collectives/algorithms/ring.cpp.
}

SYNCLAB_BACKEND(two_way_ring, "lab 2: a ring that works from both sides")

}  // namespace
}  // namespace synclab
