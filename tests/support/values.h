// Test values, on any device, and checks of them that fail on NaN.
#pragma once

#include <gtest/gtest.h>

#include <cmath>
#include <filesystem>
#include <fstream>
#include <random>
#include <string>
#include <vector>

#include "core/error.h"
#include "core/temporary_folder.h"
#include "device/device.h"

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

inline void write(Device& device, const Buffer& buffer, Floats values) {
  device.upload(std::span(values), buffer);
}

inline Floats read(Device& device, const Buffer& buffer) {
  Floats values(buffer.count);
  device.download(buffer, std::span(values));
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
