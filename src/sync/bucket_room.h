// Memory for a value of each parameter, bucket by bucket: for all buckets at once, or for those
// that a pass needs at one moment.
#pragma once

#include <algorithm>
#include <array>
#include <span>

#include "device/buffer.h"

namespace synclab {

class BucketRoom {
 public:
  // Buckets that take turns use two slots by turns, so that one can travel while its neighbour is
  // in use. The last has a slot to itself: both ends of a model may use its table.
  BucketRoom(std::span<const Range> buckets, bool take_turns)
      : buckets_(buckets), take_turns_(take_turns) {
    std::array<int64_t, 3> counts{};
    for (int bucket = 0; bucket < std::ssize(buckets); ++bucket) {
      count_ += buckets[bucket].count;
      if (take_turns)
        counts[slot_of(bucket)] = std::max(counts[slot_of(bucket)], buckets[bucket].count);
    }
    if (!take_turns) return;
    constexpr int64_t kAlignment = 64;
    starts_[1] = round_up(counts[0], kAlignment);
    starts_[2] = starts_[1] + round_up(counts[1], kAlignment);
    count_ = starts_[2] + counts[2];
  }

  int64_t count() const { return count_; }

  // Below the number of buckets.
  int slot_of(int bucket) const {
    if (!take_turns_) return bucket;
    return bucket + 1 == std::ssize(buckets_) ? std::min(bucket, 2) : bucket % 2;
  }

  // Where a bucket lies in an array of count() elements.
  Buffer place(const Buffer& array, int bucket) const {
    const Range range = buckets_[bucket];
    return array.slice({take_turns_ ? starts_[slot_of(bucket)] : range.begin, range.count});
  }

 private:
  std::span<const Range> buckets_;
  bool take_turns_;
  int64_t count_ = 0;
  std::array<int64_t, 3> starts_{};
};

}  // namespace synclab
