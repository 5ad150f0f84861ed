// The conformance suite's fixture: every device must pass the same tests, against float64.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <limits>
#include <list>
#include <memory>

#include "sync/codec.h"
#include "tests/support/values.h"

namespace synclab::testing {

struct DeviceKind {
  std::string name;
  std::function<std::unique_ptr<Device>()> make;
};

inline void PrintTo(const DeviceKind& kind, std::ostream* out) { *out << kind.name; }

class DeviceSuite : public ::testing::TestWithParam<DeviceKind> {
 public:
  // Lengths that catch a mishandled edge: none, one, primes, and both sides of vector widths.
  static std::vector<int64_t> awkward() { return {0, 1, 2, 7, 16, 31, 64, 131}; }

  // An array between guards of NaN, which spoil any result that reads them and are checked for
  // writes at the end. Every other one is off the 16-byte grid.
  Buffer array(Floats values, ElementType type = ElementType::f32) {
    const int64_t before = kGuard + std::ssize(arrays_) % 2 * misalign_;
    const auto count = std::ssize(values);
    values.insert(values.begin(), before, kNaN);
    values.insert(values.end(), kGuard, kNaN);
    Guarded& guarded = arrays_.emplace_back();
    guarded = {device_->allocate(std::ssize(values), type), {before, count}};
    write(*device_, guarded.memory, values);
    return guarded.memory.slice(guarded.inside);
  }
  const float* in(const Floats& values) { return array(values).floats(); }

  // Starts as NaN, so an element that is never written is seen.
  Buffer out(int64_t count, ElementType type = ElementType::f32) {
    return array(Floats(count, kNaN), type);
  }

  const int32_t* in(std::vector<int32_t> values) {
    const Allocation& memory =
        integers_.emplace_back(device_->allocate(std::ssize(values), ElementType::i32));
    device_->upload(std::span(values), memory);
    return memory.integers();
  }

  Device& device() { return *device_; }
  void launch(const Kernel& kernel) { device_->launch(Stream::compute, kernel); }

  // A buffer of bf16 may be off by one rounding more.
  ::testing::AssertionResult holds(const Buffer& buffer, const Doubles& expected,
                                   double tolerance = 2e-6) {
    return all_near(read(*device_, buffer), expected,
                    tolerance + (buffer.type == ElementType::bf16 ? 0x1p-8 : 0));
  }

  // Calls test(a, b) for all pairs of awkward lengths, with arrays on and off the grid.
  template <class Test>
  void for_shapes(Test test) {
    for (const int64_t a : awkward()) {
      for (const int64_t b : awkward()) {
        for (const int64_t misalign : {0, 1}) {
          misalign_ = misalign;
          SCOPED_TRACE(::testing::Message() << a << " by " << b << ", off by " << misalign);
          test(a, b);
          check_guards();
        }
      }
    }
  }

  // Likewise test(element, its type, a, b), in fp32 and in bf16.
  template <class Test>
  void for_types_and_shapes(Test test) {
    for (const ElementType type : {ElementType::f32, ElementType::bf16}) {
      SCOPED_TRACE(codec_of(type).name());
      with_element(type, [&](auto element) {
        for_shapes([&](int64_t a, int64_t b) { test(element, type, a, b); });
      });
    }
  }

  template <class T>
  const T* in_as(const Floats& values) {
    return array(values, sizeof(T) == 2 ? ElementType::bf16 : ElementType::f32).template as<T>();
  }

  void TearDown() override { check_guards(); }

  void check_guards() {
    for (const auto& [memory, inside] : arrays_) {
      const Floats all = read(*device_, memory);
      for (int64_t i = 0; i < std::ssize(all); ++i) {
        if (i == inside.begin) i = inside.end();
        ASSERT_TRUE(std::isnan(all[i]))
            << "written at " << i - inside.begin << " of " << inside.count;
      }
    }
    arrays_.clear();
  }

 private:
  static constexpr int64_t kGuard = 32;
  static constexpr float kNaN = std::numeric_limits<float>::quiet_NaN();

  struct Guarded {
    Allocation memory;
    Range inside;
  };

  std::unique_ptr<Device> device_ = GetParam().make();
  std::list<Guarded> arrays_;
  std::list<Allocation> integers_;
  int64_t misalign_ = 0;
};

}  // namespace synclab::testing
