// Messages between neighbours that map each other's arenas. Such a message moves no
// data: it matches an offer with a receive and shows the receiver the sender's memory. A rank is
// always its own neighbour.
#pragma once

#include <optional>
#include <vector>

#include "comm/context.h"
#include "comm/fabric.h"
#include "comm/mapped/arenas.h"
#include "comm/mapped/mailbox.h"
#include "comm/request.h"

namespace synclab {

class MappedPath {
 public:
  // Collective. `candidates` are the other ranks of this node, in order; those whose memory
  // can be mapped both ways, and is of this rank's kind, become neighbours.
  MappedPath(Context& context, Fabric& fabric, Device& device, const std::vector<int>& candidates);

  // Collective.
  Buffer allocate(int64_t count, ElementType type);

  // Collective.
  void close() { arenas_.close(); }

  bool reaches(int peer) const { return index_of_[peer] >= 0; }

  // Whether every rank reaches every other. All ranks give the same answer.
  bool is_complete() const { return complete_; }

  // The same place in a neighbour's arena.
  Buffer counterpart(int peer, Buffer mine) const {
    mine.base = neighbours_[index_of_[peer]].arenas[mine.arena].base;
    return mine;
  }

  // Completes `transfer` when the peer has finished with its data and has written `reply`.
  void offer(Transfer& transfer, const std::optional<Buffer>& reply);

  // Completes `transfer` when the matching offer is there, with its contribution and answer set.
  void expect(Transfer& transfer);

  // Ends the use of what expect() showed.
  void release(const Transfer& transfer);

  // True if any note came or went.
  bool progress();

 private:
  struct Neighbour {
    int rank;
    Mailbox mailbox;  // unused for this rank itself
    std::vector<Buffer> arenas{};
    std::vector<Note> unexpected{};
    std::vector<Transfer*> expected{};
  };

  void post(Neighbour& neighbour, const Note& note);
  static void deliver(Neighbour& neighbour, const Note& note);
  static void accept(Neighbour& neighbour, const Note& offer);
  static void match(const Neighbour& neighbour, const Note& offer, Transfer& transfer);

  Context& context_;
  Fabric& fabric_;
  Arenas arenas_;
  std::vector<Neighbour> neighbours_;  // this rank is the last
  std::vector<int> index_of_;          // by rank; -1 for the others
  int next_arena_ = 0;
  bool complete_ = false;
};

}  // namespace synclab
