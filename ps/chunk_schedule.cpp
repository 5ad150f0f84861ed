#include "ps/chunk_schedule.h"

#include <utility>

namespace synclab::ps {

ChunkSchedule::ChunkSchedule(Transport& transport, const ShardRole& role, bool priority)
    : transport_(transport), role_(role) {
  if (!priority) return;
  notes_ = std::make_unique<Notes>();
  notes_->parent.peer = role.parent;
  for (const int child : role.children) notes_->children.push_back({.peer = child});
}

void ChunkSchedule::announce_to(std::vector<int>* inbox, int ticket) {
  if (!notes_) return;
  const auto announce = [&](Edge& edge) {
    edge.hearing.announce_to(inbox, ticket);
    edge.telling.announce_to(inbox, ticket);
  };
  announce(notes_->parent);
  std::ranges::for_each(notes_->children, announce);
}

void ChunkSchedule::begin_step() {
  size_ = ticked_ = 0;
  if (!notes_) return;
  notes_->order.clear();
  notes_->buckets_seen = notes_->parent.heard = notes_->parent.told = 0;
  for (Edge& child : notes_->children) child.heard = child.told = 0;
}

void ChunkSchedule::advance(int buckets, int64_t wanted) {
  if (!notes_) {
    size_ = role_.shard.chunks_before[buckets];
    return;
  }
  int64_t everywhere = buckets;
  for (Edge& child : notes_->children) {
    while (child.heard < role_.shard.buckets() && hear(child, role_.down.note_up())) {
    }
    everywhere = std::min(everywhere, child.heard);
  }
  role_.parent < 0 ? decide(everywhere, wanted) : follow_parent(everywhere);

  const std::vector<int64_t>& order = notes_->order;
  size_ = std::ssize(order);
  for (Edge& child : notes_->children) {
    if (child.told == size_ || !child.telling.done()) continue;
    Range run{order[child.told], 1};
    while (child.told + run.count < size_ && order[child.told + run.count] == run.end())
      ++run.count;
    tell(child, role_.down.note_down(), run);
  }
}

void ChunkSchedule::tick_off(int64_t finished, std::vector<int64_t>& pending) {
  for (; ticked_ < finished; ++ticked_) --pending[role_.shard.bucket_of((*this)[ticked_])];
}

bool ChunkSchedule::is_settled() const {
  if (!notes_) return true;
  const Edge& parent = notes_->parent;
  const int buckets = role_.shard.buckets();
  return (parent.peer < 0 || (parent.told == buckets && parent.telling.done())) &&
         std::ranges::all_of(notes_->children, [&](const Edge& child) {
           return child.heard == buckets && child.told == size_ && child.telling.done();
         });
}

// True if a note has come.
bool ChunkSchedule::hear(Edge& edge, Tag tag) {
  if (!std::exchange(edge.listens, true)) {
    transport_.receive(edge.hearing, edge.peer, tag, Buffer::of_one(edge.heard_note));
  }
  if (!edge.hearing.done()) return false;
  edge.listens = false;
  edge.heard += edge.heard_note.count;
  return true;
}

void ChunkSchedule::tell(Edge& edge, Tag tag, Range note) {
  edge.told_note = note;
  edge.told += note.count;
  transport_.send(edge.telling, edge.peer, tag, Buffer::of_one(edge.told_note));
}

void ChunkSchedule::follow_parent(int64_t buckets) {
  Edge& parent = notes_->parent;
  if (parent.told < buckets && parent.telling.done()) {
    tell(parent, role_.up.note_up(), {parent.told, buckets - parent.told});
  }
  while (parent.heard < role_.shard.size() && hear(parent, role_.up.note_down())) {
    for (int64_t i = 0; i < parent.heard_note.count; ++i) {
      notes_->order.push_back(parent.heard_note.begin + i);
    }
  }
}

void ChunkSchedule::decide(int64_t buckets, int64_t wanted) {
  auto& [parent, children, order, waiting, seen] = *notes_;
  const std::vector<int64_t>& before = role_.shard.chunks_before;
  for (; seen < buckets; ++seen) {
    if (before[seen + 1] > before[seen]) {
      waiting.push_back({before[seen], before[seen + 1] - before[seen]});
    }
  }
  while (std::ssize(order) < wanted && !waiting.empty()) {
    order.push_back(waiting.back().begin++);
    if (--waiting.back().count == 0) waiting.pop_back();
  }
}

}  // namespace synclab::ps
