// Links from the rows of one array to rows of several others, in fp32 or bf16, and the two kernels
// that follow them.
#pragma once

#include <span>
#include <vector>

#include "device/device.h"

namespace synclab::moe {

// Device memory for what has no useful bound. It grows by half at a time, so soon it stays.
class GrowingBuffer {
 public:
  // What it held is lost if it must grow.
  Buffer take(Device& device, int64_t count, ElementType type = ElementType::f32) {
    if (memory_.empty() || count > memory_.back().count) {
      // Freeing would wait for all of a GPU's work, which may be waiting for this rank.
      if (device.memory_kind() == MemoryKind::host) memory_.clear();
      memory_.push_back(device.allocate(count + count / 2, type));
    }
    return memory_.back().slice({0, count});
  }

 private:
  std::vector<Allocation> memory_;
};

class RowMap {
 public:
  RowMap(Device& device, Stream stream, int64_t width)
      : device_(device), stream_(stream), width_(width), computes_(device.computes()) {}

  // Starts over, once the work on the old links is done.
  void begin(int64_t rows, int arrays);

  void link(int32_t row, int array, int64_t linked_row, float weight = 1) {
    ++links_to_[array];
    if (computes_) unsorted_.push_back({row, {array, static_cast<int32_t>(linked_row), weight}});
  }

  // Sends the links to the device.
  void finish();

  // Each linked row = its weight times the row of `from`. Links to arrays beyond `to` are left out.
  void spread(const Buffer& from, std::span<const Buffer> to) const;

  // Each row of `to` = the sum of its linked rows.
  void gather(std::span<const Buffer> from, const Buffer& to) const;

 private:
  struct Unsorted {
    int32_t row;
    kernels::RowLink link;
  };

  template <class Launch>
  void for_batches(std::span<const Buffer> arrays, Launch launch) const;

  Device& device_;
  Stream stream_;
  int64_t width_;
  bool computes_;
  int64_t rows_ = 0;
  std::vector<int64_t> links_to_;  // by array
  std::vector<Unsorted> unsorted_;
  std::vector<int32_t> table_;  // where each row's links begin, and then the links
  GrowingBuffer memory_;
  Buffer on_device_;
};

}  // namespace synclab::moe
