#include "model/batch_buffers.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "core/statistics.h"

namespace synclab {

BatchBuffers::BatchBuffers(Device& device, int64_t most_tokens, Range words)
    : device_(device),
      words_(words),
      tokens_(device.allocate(3 * most_tokens, ElementType::i32)),
      losses_(device.allocate_floats(most_tokens)),
      totals_(device.allocate(2 + total_scratch(most_tokens), ElementType::f64)),
      host_totals_(device.allocate_pinned(sizeof(Totals))) {
  *host_totals_.as<Totals>() = {kUnknown, kUnknown};  // as they stay without arithmetic
}

void BatchBuffers::upload(const Batch& batch) {
  count_ = batch.shape.tokens();
  if (!device_.computes()) return;
  host_tokens_ = batch.inputs;
  host_tokens_.insert(host_tokens_.end(), batch.targets.begin(), batch.targets.end());
  for (int32_t& token : host_tokens_) {
    token -= static_cast<int32_t>(words_.begin);
    if (token >= words_.count) token = -1;
  }
  copy_in(host_tokens_, 0);
}

const int32_t* BatchBuffers::upload_order() {
  if (!device_.computes()) return nullptr;
  std::vector<int32_t> rows(count_);
  std::iota(rows.begin(), rows.end(), 0);
  std::ranges::stable_sort(rows, {}, [&](int32_t row) { return host_tokens_[row]; });
  copy_in(rows, 2 * count_);
  return targets() + count_;
}

void BatchBuffers::copy_in(std::span<const int32_t> values, int64_t first) {
  if (values.empty()) return;
  if (uploads_.empty() || !device_.reached(uploads_.front().done))
    uploads_.push_front({device_.allocate_pinned(tokens_.bytes()), {}});
  const Allocation pinned = uploads_.front().pinned;
  uploads_.pop_front();
  std::ranges::copy(values, pinned.integers());
  const Buffer there = tokens_.slice({first, std::ssize(values)});
  device_.copy(Stream::compute, pinned.slice({0, there.bytes()}), there);
  uploads_.push_back({pinned, device_.record(Stream::compute)});
}

void BatchBuffers::total(bool counted) {
  auto* running = totals_.as<double>();
  double* latest = running + 1;
  queue_total(device_, Stream::compute, losses(), count_, latest + 1, latest);
  if (counted) {
    const int64_t terms = std::exchange(is_running_, true) ? 2 : 1;
    device_.launch(Stream::compute, kernels::SumRuns<double>{latest + 1 - terms, running, terms});
  }
  device_.copy(Stream::compute, totals_.slice({0, 2}), host_totals_);
}

double BatchBuffers::latest_total() { return totals_on_host().latest; }

double BatchBuffers::take_running_sum() {
  return std::exchange(is_running_, false) ? totals_on_host().running : 0;
}

const BatchBuffers::Totals& BatchBuffers::totals_on_host() {
  device_.synchronize(Stream::compute);
  return *host_totals_.as<Totals>();
}

}  // namespace synclab
