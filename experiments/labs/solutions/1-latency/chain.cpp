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
    if (!is_first) me.receive_and_add(me.rank() - 1);
    if (!is_last) me.send(me.rank() + 1);
    if (!is_last) me.receive(me.rank() + 1);
    if (!is_first) me.send(me.rank() - 1);
  });
}

SYNCLAB_BACKEND(chain, "lab 1: up a chain of ranks and down again")

}  // namespace
}  // namespace synclab
