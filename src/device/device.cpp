#include "device/device.h"

#include <bit>
#include <numeric>
#include <vector>

#include "core/error.h"
#include "core/random.h"
#include "core/statistics.h"

namespace synclab {

void for_each_block(Device& device, const Buffer& values,
                    const std::function<void(std::span<float>)>& visit, Stream stream) {
  constexpr int64_t kPart = 1 << 18;
  std::vector<float> host;
  for (int64_t i = 0; i < ceil_div(values.count, kPart); ++i) {
    const Range part = Range{0, values.count}.block(i, kPart);
    host.resize(part.count);
    device.download(values.slice(part), std::span(host), stream);
    visit(std::span(host));
  }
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
