// The device conformance suite: attention, and the rotation before it.
#include "tests/src/device/device_suite.h"
#include "tests/support/attention_reference.h"

namespace synclab::testing {
namespace {

class Attending {
 public:
  Attending(DeviceSuite& suite, const AttentionShape& shape)
      : qkv(rounded(random_floats(shape.tokens() * shape.qkv_width(), 1, 2), shape.type)),
        d_out(rounded(random_floats(shape.tokens() * shape.out_width(), 2), shape.type)),
        out(suite.out(std::ssize(d_out), shape.type)),
        log_sums(suite.out(shape.tokens() * shape.heads)),
        d_qkv(suite.out(std::ssize(qkv), shape.type)) {
    Device& device = suite.device();
    const int64_t bytes = device.prepare_attention(shape);
    AttentionCall call{shape,
                       suite.array(qkv, shape.type),
                       out,
                       log_sums.floats(),
                       suite.out(ceil_div(bytes, kFloatBytes)).as_type(ElementType::byte),
                       false,
                       suite.array(d_out, shape.type),
                       d_qkv};
    device.attention(Stream::compute, call);
    call.is_backward = true;
    device.attention(Stream::compute, call);
  }

  Floats qkv;
  Floats d_out;
  Buffer out;
  Buffer log_sums;
  Buffer d_qkv;
};

TEST_P(DeviceSuite, AttentionMatchesFloat64BothWays) {
  // Sequences, length, heads, heads of keys, and the sizes of a key and a value.
  const std::vector<AttentionShape> shapes{
      {2, 1, 4, 2, 8, 8}, {3, 37, 6, 2, 16, 16}, {1, 37, 3, 3, 6, 6},  {2, 64, 3, 1, 24, 16},
      {0, 5, 2, 2, 8, 8}, {2, 261, 3, 3, 8, 8},  {1, 1025, 4, 2, 8, 8}};
  for (AttentionShape shape : shapes) {
    for (const ElementType type : {ElementType::f32, ElementType::bf16}) {
      SCOPED_TRACE(::testing::Message()
                   << "length " << shape.length << " in " << codec_of(type).name());
      shape.type = type;
      const Attending ours(*this, shape);
      const AttentionReference expected = attention_reference(shape, ours.qkv, ours.d_out);
      const double tolerance = type == ElementType::f32 ? 1e-5 : 2e-2;
      EXPECT_TRUE(holds(ours.out, expected.out, tolerance));
      EXPECT_TRUE(holds(ours.log_sums, expected.log_sums, 1e-5));
      EXPECT_TRUE(holds(ours.d_qkv, expected.d_qkv, tolerance));
      check_guards();
    }
  }
}

TEST_P(DeviceSuite, DeterministicAttentionRepeatsItsBits) {
  for (const ElementType type : {ElementType::f32, ElementType::bf16}) {
    const AttentionShape shape{1, 300, 2, 1, 16, 16, type, true};
    EXPECT_EQ(read(device(), Attending(*this, shape).d_qkv),
              read(device(), Attending(*this, shape).d_qkv));
  }
}

TEST_P(DeviceSuite, AttentionsWorkspaceIsLinearInTheLength) {
  const auto bytes = [&](int64_t length) {
    return static_cast<double>(
        device().prepare_attention({2, length, 8, 2, 64, 64, ElementType::bf16}));
  };
  EXPECT_NEAR(bytes(8192) / bytes(4096), 2, 0.05);
}

TEST_P(DeviceSuite, TheFirstHeadsOfARowRotateThereAndBack) {
  constexpr int64_t kHeads = 3;
  for_types_and_shapes([&]<class T>(T, ElementType type, int64_t length, int64_t half) {
    if (length > 16 || half == 0) return;
    const int64_t size = 2 * half;
    const int64_t stride = (kHeads + 1) * size;
    const auto angle = [](int64_t t, int64_t i) { return 0.1 * static_cast<double>(t * (i + 1)); };
    Floats angles(length * size);
    for (int64_t at = 0; at < length * size; ++at) {
      const double turn = angle(at / size, at % half);
      angles[at] = static_cast<float>(at % size < half ? std::cos(turn) : std::sin(turn));
    }
    const Floats x = rounded(random_floats(2 * length * stride, 1), type);
    Doubles want(x.begin(), x.end());
    for (int64_t at = 0; at < std::ssize(x); ++at) {
      if (at % stride >= kHeads * size) continue;
      const double turn = angle(at / stride % length, at % half);
      want[at] = x[at] * std::cos(turn) +
                 (at % size < half ? -x[at + half] : x[at - half]) * std::sin(turn);
    }
    const Buffer values = array(x, type);
    kernels::Rotate<T> rotate{values.as<T>(), in(angles), 2 * length, length,
                              kHeads * half,  size,       stride};
    launch(rotate);
    ASSERT_TRUE(holds(values, want));
    rotate.is_backward = true;
    launch(rotate);
    ASSERT_TRUE(holds(values, {x.begin(), x.end()}, type == ElementType::f32 ? 2e-6 : 8e-3));
  });
}

}  // namespace
}  // namespace synclab::testing
