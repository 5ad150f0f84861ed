// An all-reduce along a chain: the sum travels from rank 0 up to the last rank, and comes back
// down. On two ranks that is a ping-pong.
#include "collectives/per_rank.h"
#include "runtime/own_backend.h"

namespace synclab {
namespace {

void chain(Schedule& s) {
  Process::run_on_every_rank(s, [](Process& me) {
    const bool is_first = me.rank() == 0;
    const bool is_last = me.rank() == me.ranks() - 1;
    // TODO: so far rank 1 hears from rank 0, and that is all. A rank can send(to), receive(from)
    // and receive_and_add(from). Each call waits until the peer makes the matching one.
    if (is_first && !is_last) me.send(1);
    if (me.rank() == 1) me.receive_and_add(0);
  });
}

SYNCLAB_BACKEND(chain, "lab 1: up a chain of ranks and down again")

}  // namespace
}  // namespace synclab
