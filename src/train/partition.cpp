#include "train/partition.h"

#include <map>
#include <utility>

#include "train/buckets.h"

namespace synclab {
namespace {

constexpr int kEverySlice = -1;

struct Holders {
  Channel channel;
  int stage;
  int slice;
  int member;

  auto operator<=>(const Holders&) const = default;
};

Holders holders_of(const Tensor& tensor, int slice, const Grid& grid) {
  const int stage = grid.stages == 1 ? 0 : tensor.stage;
  Channel channel = slice == kEverySlice ? Channel::gradients : Channel::slices;
  if (stage == kBothEnds) channel = Channel::tied;
  if (tensor.holder != kEveryWorker) channel = Channel::experts;
  return {channel, stage, slice, tensor.holder};
}

Group workers_of(const Holders& holders, const Grid& grid) {
  std::vector<int> ranks;
  for (int worker = 0; worker < grid.workers.size(); ++worker) {
    const auto [replica, stage, slice] = grid.position_of(worker);
    const bool is_end = stage == 0 || stage == grid.stages - 1;
    if ((holders.stage == kBothEnds ? is_end : holders.stage == stage) &&
        (holders.slice == kEverySlice || holders.slice == slice) &&
        (holders.member == kEveryWorker || holders.member == replica % grid.members)) {
      ranks.push_back(grid.workers[worker]);
    }
  }
  return Group(std::move(ranks));
}

}  // namespace

Partition::Partition(const ParameterLayout& layout, Grid grid, int64_t bucket_bytes, int zero)
    : grid_(std::move(grid)) {
  std::map<Holders, std::vector<int>> numbers;
  for (int number = 0; number < std::ssize(layout.tensors()); ++number) {
    const Tensor& tensor = layout.tensors()[number];
    if (tensor.segments.empty()) numbers[holders_of(tensor, kEverySlice, grid_)].push_back(number);
    for (int slice = 0; !tensor.segments.empty() && slice < grid_.slices; ++slice)
      numbers[holders_of(tensor, slice, grid_)].push_back(number);
  }
  for (const auto& [holders, theirs] : numbers) {
    // The two ends of a pipeline would have to meet in every micro-batch to shard any more.
    Holding& holding = holdings_.emplace_back(
        Holding{layout.part(theirs, holders.slice), workers_of(holders, grid_), holders.channel,
                holders.channel == Channel::tied ? std::min(zero, 1) : zero});
    holding.buckets = make_buckets(holding.layout, bucket_bytes, holding.zero >= 2);
    holding.buckets_before =
        std::exchange(all_buckets_, all_buckets_ + std::ssize(holding.buckets));
  }
}

}  // namespace synclab
