// The handshake of the mapped path. A sender *offers* a place in one of its arenas; the receiver
// works on that memory directly and says when it is *done*. Both notes travel through a ring in
// shared memory with one writer and one reader, so there is no lock and no system call.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <deque>
#include <vector>

namespace synclab {

// Where a buffer lies, in terms that hold in every process.
struct Place {
  int64_t offset_bytes = 0;
  int64_t arena = -1;
};

struct Note {
  enum class Kind : int16_t { offer, done };

  Kind kind = Kind::offer;
  int16_t tag = 0;
  int64_t bytes = 0;
  Place data;
  Place reply;
  void* ticket = nullptr;  // means something to the offer's sender alone; `done` hands it back
};

// Zeroed memory is an empty ring.
struct NoteRing {
  static constexpr uint64_t kCells = 256;

  // A cell is one cache line, and carries its own number: reading a note costs one miss.
  struct alignas(64) Cell {
    Note note;
    std::atomic<uint64_t> number;
  };
  static_assert(sizeof(Cell) == 64 && std::atomic<uint64_t>::is_always_lock_free);

  std::array<Cell, kCells> cells;
  alignas(64) std::atomic<uint64_t> taken;
};

// This rank's two rings with one neighbour.
class Mailbox {
 public:
  Mailbox(NoteRing* in, NoteRing* out) : in_(in), out_(out) {}

  // Never blocks: what the ring has no room for waits here until flush().
  void put(const Note& note) {
    if (!backlog_.empty() || !try_put(note)) backlog_.push_back(note);
  }

  // True if it moved any note.
  bool flush() {
    bool moved = false;
    for (; !backlog_.empty() && try_put(backlog_.front()); moved = true) backlog_.pop_front();
    return moved;
  }

  bool take(Note& note) {
    const NoteRing::Cell& cell = in_->cells[taken_ % NoteRing::kCells];
    if (cell.number.load(std::memory_order_acquire) != taken_ + 1) return false;
    note = cell.note;
    in_->taken.store(++taken_, std::memory_order_release);
    return true;
  }

 private:
  bool try_put(const Note& note) {
    if (put_ == room_until_) {
      room_until_ = out_->taken.load(std::memory_order_acquire) + NoteRing::kCells;
      if (put_ == room_until_) return false;
    }
    NoteRing::Cell& cell = out_->cells[put_ % NoteRing::kCells];
    cell.note = note;
    cell.number.store(++put_, std::memory_order_release);
    return true;
  }

  NoteRing* in_;
  NoteRing* out_;
  uint64_t taken_ = 0;
  uint64_t put_ = 0;
  uint64_t room_until_ = 0;  // as last seen, which saves a miss on the reader's counter
  std::deque<Note> backlog_;
};

}  // namespace synclab
