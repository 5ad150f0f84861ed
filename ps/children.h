// The side of a server or a delegate that faces those who push to it: it sums their pushes, chunk
// by chunk, and sends them the answers. Receive buffers are bounded by the chunks in flight.
#pragma once

#include <algorithm>

#include "comm/window.h"
#include "ps/shard_roles.h"

namespace synclab::ps {

class Children {
 public:
  // With `stagger`, each chunk in flight is with one child at a time, so they take turns.
  Children(Transport& transport, const ShardRole& role, bool pulls_apart, bool stagger)
      : transport_(transport),
        role_(role),
        count_(std::ssize(role.children)),
        pulls_apart_(pulls_apart),
        stagger_(stagger),
        sums_(role.depth),
        answers_(role.depth * answers_at_once()) {}

  void announce_to(std::vector<int>* inbox, int ticket) {
    sums_.announce_to(inbox, ticket);
    answers_.announce_to(inbox, ticket);
  }

  void begin_step() {
    sums_.reset();
    answers_.reset();
    answered_ = 0;
  }

  // Sums the positions below `available`. describe(position) says into what.
  template <class Describe>
  void gather(int64_t available, Describe describe) {
    sums_.advance(available, [&](Request& request, int64_t position) {
      ReduceSpec reduction = describe(position);
      reduction.peers = role_.children;
      reduction.reply = !pulls_apart_;
      reduction.one_by_one = stagger_;
      transport_.reduce(request, role_.down.push(position), reduction);
    });
  }

  // Sends buffer_of(position) to all, for the positions below `available`.
  template <class BufferOf>
  void answer(int64_t available, BufferOf buffer_of) {
    answered_ = available;
    if (!pulls_apart_ || count_ == 0) return;
    answers_.advance(available * count_, [&](Request& request, int64_t item) {
      const int64_t position = item / count_;
      transport_.send(request, role_.children[item % count_], role_.down.pull(position),
                      buffer_of(position));
    });
    answered_ = answers_.finished() / count_;
  }

  // The positions below these are done.
  int64_t summed() { return sums_.look(); }
  int64_t answered() const { return answered_; }

 private:
  // For each chunk in flight, as many as it hears at once. More would crowd this rank's own pushes
  // off its port.
  int answers_at_once() const {
    if (!pulls_apart_ || stagger_) return 1;
    return static_cast<int>(std::min(count_, Transport::kPeersAtOnce));
  }

  Transport& transport_;
  const ShardRole& role_;
  int64_t count_;
  bool pulls_apart_;
  bool stagger_;
  Window sums_;
  Window answers_;  // an item for each position and child
  int64_t answered_ = 0;
};

}  // namespace synclab::ps
