#include "moe/row_map.h"

#include <cstring>
#include <numeric>
#include <stdexcept>

namespace synclab::moe {
namespace {

using kernels::Bf16;
using kernels::RowLink;

constexpr int64_t kLinkWords = sizeof(RowLink) / sizeof(int32_t);

// Results that are larger push themselves out of the caches before anybody reads them. Written past
// the caches, their lines need not be fetched first, which halves the traffic with memory.
constexpr int64_t kCacheBytes = 8 << 20;

// Calls f(one, many) with values of the two sides' types. Only the side with many can be narrower.
template <class F>
void with_types(ElementType one, ElementType many, F f) {
  if (many == ElementType::bf16) return one == many ? f(Bf16{}, Bf16{}) : f(0.0F, Bf16{});
  if (one != many) throw std::logic_error("no kernel links these types");
  f(0.0F, 0.0F);
}

template <class T>
kernels::Arrays<T> pointers(std::span<const Buffer> arrays) {
  kernels::Arrays<T> all;
  for (const Buffer& array : arrays) all.add(array.as<T>());
  return all;
}

}  // namespace

void RowMap::begin(int64_t rows, int arrays) {
  rows_ = rows;
  links_to_.assign(arrays, 0);
  unsorted_.clear();
}

// A counting sort by row. While links are placed, entry r + 1 is where row r's next one goes.
void RowMap::finish() {
  if (!computes_) return;
  const int64_t first_link = rows_ + 2;
  table_.assign(first_link + kLinkWords * std::ssize(unsorted_), 0);
  for (const Unsorted& entry : unsorted_) ++table_[entry.row + 2];
  std::partial_sum(table_.begin(), table_.begin() + first_link, table_.begin());
  for (const auto& [row, link] : unsorted_) {
    std::memcpy(&table_[first_link + kLinkWords * table_[row + 1]++], &link, sizeof link);
  }
  const Buffer on_host = Buffer::of(std::span(table_));
  if (device_.memory_kind() == MemoryKind::host) {
    on_device_ = on_host;
    return;
  }
  on_device_ = memory_.take(device_, std::ssize(table_), ElementType::i32);
  device_.copy(stream_, on_host, on_device_);
}

template <class Launch>
void RowMap::for_batches(std::span<const Buffer> arrays, Launch launch) const {
  constexpr int64_t kMost = kernels::Arrays<float>::kMost;
  kernels::RowLinks map{.rows = rows_, .width = width_};
  if (computes_) {
    map.first = on_device_.integers();
    map.links = reinterpret_cast<const RowLink*>(map.first + rows_ + 2);
  }
  for (int64_t i = 0; i < ceil_div(std::ssize(arrays), kMost); ++i) {
    const Range batch = Range{0, std::ssize(arrays)}.block(i, kMost);
    map.first_array = batch.begin;
    map.followed = std::accumulate(links_to_.begin() + batch.begin, links_to_.begin() + batch.end(),
                                   int64_t{0});
    launch(arrays.subspan(batch.begin, batch.count), map);
  }
}

void RowMap::spread(const Buffer& from, std::span<const Buffer> to) const {
  const bool may_stream = from.kind == MemoryKind::host && from.data() != to[0].data();
  with_types(from.type, to[0].type, [&]<class From, class To>(From, To) {
    for_batches(to, [&](std::span<const Buffer> batch, const kernels::RowLinks& map) {
      const bool is_large = map.followed * width_ * int64_t{sizeof(To)} > kCacheBytes;
      if (map.followed == 0) return;
      device_.launch(stream_, kernels::SpreadRows<From, To>{from.as<From>(), pointers<To>(batch),
                                                            map, is_large && may_stream});
    });
  });
}

void RowMap::gather(std::span<const Buffer> from, const Buffer& to) const {
  with_types(to.type, from[0].type, [&]<class To, class From>(To, From) {
    for_batches(from, [&](std::span<const Buffer> batch, const kernels::RowLinks& map) {
      device_.launch(stream_, kernels::GatherRows<From, To>{pointers<const From>(batch),
                                                            to.as<To>(), map, map.first_array > 0});
    });
  });
}

}  // namespace synclab::moe
