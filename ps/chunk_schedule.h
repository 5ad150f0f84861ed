// The order in which a shard's chunks travel in a step, on which its whole tree agrees.
//
// Normally that is the order of the buckets, and takes no messages. With priority (Jayarajan and
// others, 2019) the server decides as it goes: notes up the tree say how many buckets are ready,
// and notes down call for the chunks of the latest of those, which the next forward pass needs
// first.
#pragma once

#include <memory>
#include <vector>

#include "ps/shard_roles.h"

namespace synclab::ps {

class ChunkSchedule {
 public:
  ChunkSchedule(Transport& transport, const ShardRole& role, bool priority);

  void announce_to(std::vector<int>* inbox, int ticket);
  void begin_step();

  // This rank's own gradients are ready below `buckets`. A server fixes `wanted` positions at most.
  void advance(int buckets, int64_t wanted = 0);

  // The positions that are fixed, and the chunk at each.
  int64_t size() const { return size_; }
  int64_t operator[](int64_t position) const { return notes_ ? notes_->order[position] : position; }
  Range range_at(int64_t position) const { return role_.shard.chunks[(*this)[position]]; }

  // Takes the positions below `finished` off `pending`, which counts chunks by bucket.
  void tick_off(int64_t finished, std::vector<int64_t>& pending);

  // Whether all this step's notes have come and gone.
  bool is_settled() const;

 private:
  // The notes on one edge of the tree. Upward, a note is the range of buckets that are ready.
  struct Edge {
    int peer = -1;
    Request hearing;
    Request telling;
    Range heard_note;
    Range told_note;
    bool listens = false;
    int64_t heard = 0;
    int64_t told = 0;
  };

  struct Notes {
    Edge parent;
    std::vector<Edge> children;
    std::vector<int64_t> order;
    std::vector<Range> waiting;  // at the server: chunks not yet called for, the most urgent last
    int64_t buckets_seen = 0;
  };

  bool hear(Edge& edge, Tag tag);
  void tell(Edge& edge, Tag tag, Range note);
  void follow_parent(int64_t buckets);
  void decide(int64_t buckets, int64_t wanted);

  Transport& transport_;
  const ShardRole& role_;
  std::unique_ptr<Notes> notes_;
  int64_t size_ = 0;
  int64_t ticked_ = 0;
};

}  // namespace synclab::ps
