// Numbered items by the time at which each is due. Unlike std::priority_queue, this binary heap
// knows where each item is, so its time can change.
#pragma once

#include <vector>

namespace synclab {

class Timetable {
 public:
  struct Entry {
    double time_s;
    int item;
  };

  bool empty() const { return heap_.empty(); }
  const Entry& first() const { return heap_.front(); }

  // Adds the item, or moves it.
  void set(int item, double time_s) {
    if (item >= std::ssize(places_)) places_.resize(item + 1, kAbsent);
    if (places_[item] == kAbsent) {
      places_[item] = size();
      heap_.emplace_back();
    }
    sift(places_[item], {time_s, item});
  }

  void remove_first() {
    places_[heap_.front().item] = kAbsent;
    const Entry last = heap_.back();
    heap_.pop_back();
    if (!heap_.empty()) sift(0, last);
  }

 private:
  static constexpr int kAbsent = -1;

  int size() const { return static_cast<int>(heap_.size()); }

  // Moves the hole at `at` up or down until `entry` fits it.
  void sift(int at, Entry entry) {
    for (; at > 0 && entry.time_s < heap_[(at - 1) / 2].time_s; at = (at - 1) / 2) {
      put(at, heap_[(at - 1) / 2]);
    }
    for (int child = 2 * at + 1; child < size(); at = child, child = 2 * at + 1) {
      if (child + 1 < size() && heap_[child + 1].time_s < heap_[child].time_s) ++child;
      if (heap_[child].time_s >= entry.time_s) break;
      put(at, heap_[child]);
    }
    put(at, entry);
  }

  void put(int at, Entry entry) {
    heap_[at] = entry;
    places_[entry.item] = at;
  }

  std::vector<Entry> heap_;
  std::vector<int> places_;  // by item
};

}  // namespace synclab
