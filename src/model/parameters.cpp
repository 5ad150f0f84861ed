#include "model/parameters.h"

#include <utility>

#include "core/random.h"

namespace synclab {
namespace {

constexpr float kDeviation = 0.02F;
constexpr int64_t kUploadCount = 1 << 18;

}  // namespace

Weights seeded_weights(uint64_t seed) {
  return [random = Random(seed, RandomUse::weights)](const Tensor& tensor, int64_t first,
                                                     std::span<float> values) {
    if (tensor.initial == Initial::ones) return std::fill(values.begin(), values.end(), 1);
    const Range range{tensor.origin + first, std::ssize(values)};
    for (int64_t pair = range.begin / 2; 2 * pair < range.end(); ++pair) {
      const auto [even, odd] = random.normal_pair(pair);
      const int64_t at = 2 * pair - range.begin;
      if (at >= 0) values[at] = kDeviation * even;
      if (at + 1 < range.count) values[at + 1] = kDeviation * odd;
    }
  };
}

int ParameterLayout::add(std::string name, int64_t rows, int64_t columns, Initial initial,
                         int holder) {
  tensors_.push_back(
      {std::move(name), {count(), rows * columns}, columns, initial, holder, count()});
  return static_cast<int>(tensors_.size()) - 1;
}

ParameterLayout ParameterLayout::held_by(int holder) const {
  ParameterLayout part;
  for (Tensor tensor : tensors_) {
    tensor.range.begin = part.count();
    if (tensor.holder == holder) part.tensors_.push_back(std::move(tensor));
  }
  return part;
}

void ParameterLayout::initialise(Device& device, const Weights& weights, Range range,
                                 const Buffer& values) const {
  if (!device.computes()) return;
  std::vector<float> host;
  for (const Tensor& tensor : tensors_) {
    const Range wanted = tensor.range.overlap(range);
    for (int64_t i = 0; i < ceil_div(wanted.count, kUploadCount); ++i) {
      const Range part = wanted.block(i, kUploadCount);
      host.resize(part.count);
      weights(tensor, part.begin - tensor.range.begin, host);
      device.upload(std::span(host), values.slice({part.begin - range.begin, part.count}));
    }
  }
}

}  // namespace synclab
