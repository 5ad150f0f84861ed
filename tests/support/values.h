// Test values, on any device, and checks of them that fail on NaN.
#pragma once

#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <random>
#include <string>
#include <vector>

#include "core/error.h"
#include "device/device.h"
#include "io/temporary_folder.h"

namespace synclab::testing {

using Floats = std::vector<float>;
using Doubles = std::vector<double>;

inline Floats random_floats(int64_t count, uint64_t seed, float size = 1) {
  std::mt19937_64 engine(seed);
  std::uniform_real_distribution<float> distribution(-size, size);
  Floats values(count);
  for (float& value : values) value = distribution(engine);
  return values;
}

// As an array of that type would hold them. Apart from the product's own rounding: the nearest
// number of 8 significant bits, and of two the even one.
inline Floats rounded(Floats values, ElementType type) {
  for (float& value : values) {
    int exponent = 0;
    const float fraction = std::frexp(value, &exponent);
    if (type == ElementType::bf16) value = std::ldexp(std::nearbyint(fraction * 256), exponent - 8);
  }
  return values;
}

inline void write(Device& device, const Buffer& buffer, Floats values) {
  if (buffer.type != ElementType::bf16) return device.upload(std::span(values), buffer);
  std::vector<uint16_t> halves;
  for (const float value : rounded(values, buffer.type))
    halves.push_back(std::bit_cast<uint32_t>(value) >> 16);
  device.upload(std::span(halves), buffer);
}

inline Floats read(Device& device, const Buffer& buffer) {
  Floats values;
  for_each_block(device, buffer, [&](std::span<float> block) {
    values.insert(values.end(), block.begin(), block.end());
  });
  return values;
}

// Within `tolerance` times the larger of 1 and the expected value.
template <class Actual, class Expected>
::testing::AssertionResult all_near(const Actual& actual, const Expected& expected,
                                    double tolerance) {
  if (actual.size() != expected.size()) {
    return ::testing::AssertionFailure() << actual.size() << " values, not " << expected.size();
  }
  for (size_t i = 0; i < actual.size(); ++i) {
    const double wanted = expected[i];
    if (!(std::abs(actual[i] - wanted) <= tolerance * std::max(1.0, std::abs(wanted)))) {
      return ::testing::AssertionFailure()
             << "value " << i << " is " << actual[i] << ", not " << wanted;
    }
  }
  return ::testing::AssertionSuccess();
}

// The message of the Error that `action` throws, after its exit status: "2: ...".
template <class Action>
std::string error_of(Action action) {
  try {
    action();
  } catch (const Error& error) {
    return std::to_string(error.exit_status()) + ": " + error.what();
  }
  return "no error";
}

class ScratchFolder : public TemporaryFolder {
 public:
  std::filesystem::path file(const std::string& name, const std::string& bytes) const {
    std::filesystem::create_directories((path() / name).parent_path());
    std::ofstream(path() / name, std::ios::binary) << bytes;
    return path() / name;
  }
};

}  // namespace synclab::testing
