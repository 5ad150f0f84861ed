// Links from the rows of one array to rows of several others, in fp32 or bf16, and the two kernels
// that follow them.
#pragma once

#include <span>
#include <vector>

#include "moe/growing_buffer.h"

namespace synclab::moe {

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
