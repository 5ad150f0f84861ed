#include "device/device.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <vector>

#include "core/error.h"
#include "core/random.h"
#include "core/statistics.h"
#include "device/tiled_attention.h"

namespace synclab {

void for_each_block(Device& device, const Buffer& values,
                    const std::function<void(std::span<float>)>& visit, Stream stream) {
  constexpr int64_t kPart = 1 << 18;
  std::vector<float> host;
  std::vector<kernels::Bf16> narrow;
  for (int64_t i = 0; i < ceil_div(values.count, kPart); ++i) {
    const Range part = Range{0, values.count}.block(i, kPart);
    host.resize(part.count);
    if (values.type == ElementType::bf16) {
      narrow.resize(part.count);
      device.download(values.slice(part), std::span(narrow), stream);
      std::ranges::transform(narrow, host.begin(), [](kernels::Bf16 x) { return x.decode(); });
    } else {
      device.download(values.slice(part), std::span(host), stream);
    }
    visit(std::span(host));
  }
}

void Device::multiply_grouped(Stream stream, std::span<const Product> products) {
  for (const Product& product : products) multiply(stream, product);
}

int64_t Device::prepare_attention(const AttentionShape& shape) {
  return tiled_workspace_bytes(shape, runs_beside_host());
}

void Device::attention(Stream stream, const AttentionCall& call) {
  tiled_attention(*this, stream, call);
}

void Device::wait_event(Stream stream, Event event) {
  if (event.stream != stream && !reached(event)) synchronize(event.stream);
}

void Device::occupy(Stream /*stream*/, const Effort& /*effort*/) {
  refuse("a table of layers has no arithmetic; use --device modelled");
}

double total(Device& device, const Buffer& values, Stream stream) {
  if (!device.computes()) {
    device.synchronize(stream);
    return kUnknown;
  }
  double sum = 0;
  for_each_block(
      device, values,
      [&](std::span<float> part) { sum = std::accumulate(part.begin(), part.end(), sum); }, stream);
  return sum;
}

void queue_total(Device& device, Stream stream, const float* values, int64_t count, double* scratch,
                 double* sum) {
  const auto add_runs = [&]<class T>(const T* terms) {
    kernels::SumRuns<T> level{terms, scratch, count};
    count = level.runs();
    if (count == 1) level.sums = sum;
    device.launch(stream, level);
  };
  for (add_runs(values); count > 1;) add_runs(std::exchange(scratch, scratch + count));
}

uint64_t checksum(Device& device, const Buffer& values, int64_t first) {
  uint64_t sum = 0;
  auto place = static_cast<uint64_t>(first);
  for_each_block(device, values, [&](std::span<float> part) {
    for (const float value : part)
      sum += scramble(scramble(++place) ^ std::bit_cast<uint32_t>(value));
  });
  return sum;
}

}  // namespace synclab
