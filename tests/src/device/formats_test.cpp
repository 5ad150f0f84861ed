// The device conformance suite: the wire formats.
#include "device/formats.h"

#include "tests/src/device/device_suite.h"

namespace synclab::testing {
namespace {

using enum ElementType;
constexpr Stream kStream = Stream::compute;

// To 8 significant bits, or to a multiple of 2^-40; ties go to even.
double nearest_in(double value, ElementType format) {
  if (value == 0) return 0;
  const int exponent = format == bf16 ? std::ilogb(value) - 7 : -40;
  return std::ldexp(std::nearbyint(std::ldexp(value, -exponent)), exponent);
}

Buffer as_format(Buffer floats, ElementType format, int64_t count) {
  floats.offset_bytes = round_up(floats.offset_bytes, element_bytes(format));
  floats.type = format;
  floats.count = count;
  return floats;
}

TEST_P(DeviceSuite, SumsInAFormatRoundOnce) {
  for (const ElementType format : {bf16, fixed64}) {
    for_shapes([&](int64_t count, int64_t more) {
      if (more > 7) return;
      const auto room = [&] { return as_format(out(2 * count + 1), format, count); };
      kernels::Arrays<const std::byte> terms;
      Floats expected(count);
      Doubles exact(count);
      for (int64_t term = 0; term <= more; ++term) {
        const Floats values = random_floats(count, term, format == bf16 ? 1 : 1e-7F);
        const Buffer encoded = room();
        convert(device(), kStream, array(values), encoded);
        terms.add(encoded.data());
        for (int64_t i = 0; i < count; ++i) {
          expected[i] += static_cast<float>(nearest_in(values[i], format));
          exact[i] += nearest_in(values[i], format);
        }
      }
      for (int64_t i = 0; i < count; ++i) {
        expected[i] = static_cast<float>(format == bf16 ? nearest_in(expected[i], bf16) : exact[i]);
      }
      const std::array sums{room(), room()};
      add_up(device(), kStream, terms, {{sums[0].data(), sums[1].data()}, 2}, count, format);
      for (const Buffer& sum : sums) {
        const Buffer decoded = out(count);
        convert(device(), kStream, sum, decoded);
        EXPECT_EQ(read(device(), decoded), expected);
      }
    });
  }
}

TEST_P(DeviceSuite, Bf16RoundsTiesToEvenAndKeepsNaN) {
  const Buffer encoded = as_format(out(2), bf16, 4);
  const Buffer decoded = out(4);
  convert(device(), kStream,
          array({1 + 0x1p-8F, 1 + 0x3p-8F, -INFINITY, std::bit_cast<float>(0x7fffffff)}), encoded);
  convert(device(), kStream, encoded, decoded);
  const Floats values = read(device(), decoded);
  EXPECT_EQ(Floats(values.begin(), values.begin() + 3), (Floats{1, 1 + 0x1p-6F, -INFINITY}));
  EXPECT_TRUE(std::isnan(values[3]));
}

TEST_P(DeviceSuite, AValueThatDoesNotFitIsLocated) {
  const Allocation misfit = device().allocate(1, fixed64);
  const auto locate = [&](int64_t index, float value) {
    Floats values(9001, -99.9F);
    values[index] = value;
    convert(device(), kStream, array(values), as_format(out(2 * 9001 + 1), fixed64, 9001),
            {misfit.as<int64_t>(), 100, 50'000});
    int64_t found = 0;
    device().download(misfit, std::span(&found, 1));
    return found;
  };
  EXPECT_EQ(locate(5, 99.9F), 0);
  EXPECT_EQ(locate(0, -100), 50'001);
  EXPECT_EQ(locate(4103, NAN), 54'104);
  EXPECT_EQ(locate(9000, INFINITY), 59'001);
}

}  // namespace
}  // namespace synclab::testing
