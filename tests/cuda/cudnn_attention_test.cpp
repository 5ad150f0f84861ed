// cuDNN's attention through NVIDIA's real frontend, with the stand-in beneath it.
#include "device/cuda/cudnn_attention.h"

#include <gmock/gmock.h>

#include <bit>
#include <set>

#include "device/cudnn_workspace.h"
#include "tests/cuda/standin/cudnn_switches.h"
#include "tests/cuda/standin/standin.h"
#include "tests/support/attention_reference.h"
#include "tests/support/values.h"

namespace synclab::testing {
namespace {

using standin::cudnn;
using standin::CudnnFault;
using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;

AttentionShape shape_of(int64_t length, int64_t heads = 4, int64_t kv_heads = 2,
                        int64_t key_size = 16, int64_t value_size = 0) {
  return {.sequences = 2,
          .length = length,
          .heads = heads,
          .kv_heads = kv_heads,
          .key_size = key_size,
          .value_size = value_size == 0 ? key_size : value_size,
          .type = ElementType::bf16};
}

AttentionShape deterministic(AttentionShape shape) {
  shape.deterministic = true;
  return shape;
}

// Values that bf16 holds exactly, so that the reference starts from the same.
Floats random_bf16(int64_t count, uint64_t seed, float size) {
  Floats values = random_floats(count, seed, size);
  for (float& value : values)
    value = std::bit_cast<float>(std::bit_cast<uint32_t>(value) & ~0xffffU);
  return values;
}

class CudnnAttentionTest : public ::testing::Test {
 protected:
  CudnnAttentionTest() {
    standin::configure({});
    cudnn() = {};
    cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, 0);
  }
  ~CudnnAttentionTest() override {
    for (void* pointer : allocated) cudaFree(pointer);
    cudaStreamDestroy(stream);
    standin::configure({});
    cudnn() = {};
  }

  void SetUp() override {
    if (!standin::has_cudnn()) GTEST_SKIP() << "run `make cuda-toolkit` first";
  }

  Buffer allocate(int64_t count, ElementType type) {
    void*& pointer = allocated.emplace_back();
    cudaMalloc(&pointer, count * element_bytes(type));
    return View(static_cast<std::byte*>(pointer), type).buffer(count, MemoryKind::device);
  }

  View upload(const Floats& values) {
    const Buffer buffer = allocate(std::ssize(values), ElementType::bf16);
    auto* to = static_cast<uint16_t*>(standin::behind(buffer.data(), buffer.bytes()));
    for (const float value : values) *to++ = std::bit_cast<uint32_t>(value) >> 16;
    return buffer;
  }

  static Floats download(View view, int64_t count) {
    standin::finish_all_work();
    const void* from = standin::behind(view.data, count * element_bytes(view.type));
    Floats values(count);
    for (int64_t i = 0; i < count; ++i) {
      values[i] = view.type == ElementType::f32
                      ? static_cast<const float*>(from)[i]
                      : std::bit_cast<float>(uint32_t{static_cast<const uint16_t*>(from)[i]} << 16);
    }
    return values;
  }

  // A forward call with all that backward needs, and a workspace of just the size asked for.
  AttentionCall call_for(const AttentionShape& shape) {
    const Floats qkv = random_bf16(shape.tokens() * shape.qkv_width(), 1, 2);
    const Floats d_out = random_bf16(shape.tokens() * shape.out_width(), 2, 1);
    expected = attention_reference(shape, qkv, d_out);
    return {.shape = shape,
            .qkv = upload(qkv),
            .out = allocate(std::ssize(d_out), ElementType::bf16),
            .log_sums = allocate(shape.tokens() * shape.heads, ElementType::f32).floats(),
            .workspace = allocate(attention.prepare(shape).value_or(0), ElementType::byte),
            .d_out = upload(d_out),
            .d_qkv = allocate(std::ssize(qkv), ElementType::bf16)};
  }

  bool forward(const AttentionCall& call) { return attention.run(stream, call); }
  bool backward(AttentionCall call) {
    call.is_backward = true;
    return attention.run(stream, call);
  }

  static ::testing::AssertionResult holds(View view, const Doubles& values, double tolerance) {
    return all_near(download(view, std::ssize(values)), values, tolerance);
  }

  void expect_right(const AttentionShape& shape) {
    SCOPED_TRACE(fmt::format("length {}, {} and {} heads of {} and {}", shape.length, shape.heads,
                             shape.kv_heads, shape.key_size, shape.value_size));
    const AttentionCall call = call_for(shape);
    ASSERT_TRUE(forward(call) && backward(call)) << attention.warning();
    EXPECT_TRUE(holds(call.log_sums, expected.log_sums, 1e-5));
    EXPECT_TRUE(holds(call.out, expected.out, 0.01));
    EXPECT_TRUE(holds(call.d_qkv, expected.d_qkv, 0.02));
  }

  void expect_declined(const AttentionShape& shape, const char* cause, const char* way_out) {
    EXPECT_EQ(attention.prepare(shape), std::nullopt);
    EXPECT_FALSE(forward({.shape = shape}));
    EXPECT_THAT(attention.warning(),
                AllOf(HasSubstr(cause), HasSubstr(way_out), Not(HasSubstr("\n"))));
  }

  // How many different gradients eight backward passes give.
  size_t count_gradients(const AttentionShape& shape) {
    const AttentionCall call = call_for(shape);
    EXPECT_TRUE(forward(call));
    std::set<Floats> gradients;
    for (int i = 0; i < 8; ++i) {
      EXPECT_TRUE(backward(call));
      EXPECT_TRUE(holds(call.d_qkv, expected.d_qkv, 0.02));
      gradients.insert(download(call.d_qkv, std::ssize(expected.d_qkv)));
    }
    return gradients.size();
  }

  cudaStream_t stream = nullptr;
  std::vector<void*> allocated;
  cuda::CudnnAttention attention;
  AttentionReference expected;
};

TEST_F(CudnnAttentionTest, BothPassesMatchFloat64) {
  for (const AttentionShape& shape : {shape_of(2), shape_of(37, 9, 3, 24), shape_of(130, 2, 2, 8),
                                      shape_of(64, 4, 1, 64), shape_of(5, 1, 1, 256)}) {
    expect_right(shape);
    expect_right(deterministic(shape));
  }
  EXPECT_EQ(attention.warning(), "");
  EXPECT_EQ(cudnn().forward, 10);
  EXPECT_EQ(cudnn().backward, 10);
  EXPECT_EQ(cudnn().deterministic, 5);
}

TEST_F(CudnnAttentionTest, ValuesMayHaveAnotherSizeThanKeys) {
  expect_right(shape_of(9, 4, 2, 192, 128));
  expect_right(deterministic(shape_of(9, 4, 2, 16, 24)));
  expect_declined(shape_of(9, 4, 2, 24, 12), "size 24 and 12", "a multiple of 8");
}

TEST_F(CudnnAttentionTest, AmpereTakesSmallerHeads) {
  standin::configure({.major = 8});
  expect_right(shape_of(9, 4, 2, 128));
  expect_right(deterministic(shape_of(9, 4, 2, 24, 16)));
  expect_declined(shape_of(9, 4, 2, 136), "size 136", "up to 128");
}

// For this one the frontend first asks for an engine by its number.
TEST_F(CudnnAttentionTest, BlackwellHasTheDeterministicFormToo) {
  standin::configure({.major = 10});
  expect_right(deterministic(shape_of(9)));
  EXPECT_EQ(cudnn().deterministic, 1);
}

TEST_F(CudnnAttentionTest, BackwardTakesAnotherForwardsResults) {
  AttentionCall call = call_for(shape_of(37));
  call.out = upload(Floats(expected.out.begin(), expected.out.end()));
  std::ranges::copy(expected.log_sums, static_cast<float*>(standin::behind(call.log_sums, 1)));
  ASSERT_TRUE(backward(call));
  EXPECT_TRUE(holds(call.d_qkv, expected.d_qkv, 0.02));
}

TEST_F(CudnnAttentionTest, OnlyTheDeterministicFormRepeatsItsBits) {
  EXPECT_EQ(count_gradients(deterministic(shape_of(130, 4, 2, 32))), 1);
  EXPECT_GT(count_gradients(shape_of(130, 4, 2, 32)), 1);
}

TEST_F(CudnnAttentionTest, EachCallGoesToItsOwnStream) {
  const AttentionCall call = call_for(shape_of(5));
  cudaStream_t held = nullptr;
  cudaStreamCreateWithPriority(&held, cudaStreamNonBlocking, 0);
  bool released = false;
  standin::enqueue(
      held, [] {}, [&] { return released; });
  EXPECT_TRUE(forward(call));
  AttentionCall later = call;
  later.is_backward = true;
  EXPECT_TRUE(attention.run(held, later));
  EXPECT_TRUE(holds(call.out, expected.out, 0.01));
  EXPECT_TRUE(std::isnan(download(call.d_qkv, 1)[0]));
  released = true;
  EXPECT_TRUE(holds(call.d_qkv, expected.d_qkv, 0.02));
  cudaStreamDestroy(held);
}

TEST_F(CudnnAttentionTest, AShapesGraphsAreBuiltOnce) {
  expect_right(shape_of(5));
  expect_right(shape_of(6));
  expect_right(shape_of(5));
  EXPECT_EQ(cudnn().plans, 4);
}

// Of these terms the frontend's are real, and cuDNN's the stand-in's.
TEST_F(CudnnAttentionTest, TheWorkspaceIsAsEstimated) {
  for (const AttentionShape& shape :
       {shape_of(37), shape_of(130, 2, 2), shape_of(8192, 32, 8, 128)}) {
    EXPECT_EQ(attention.prepare(shape), cudnn_workspace_bytes(shape));
    EXPECT_EQ(attention.prepare(deterministic(shape)), cudnn_workspace_bytes(deterministic(shape)));
  }
}

TEST_F(CudnnAttentionTest, ARefusedShapeLeavesTheOthers) {
  expect_declined(shape_of(1), "refuses attention at length 1", "raise --seq");
  expect_declined(shape_of(8, 4, 2, 12), "heads of size 12", "a multiple of 8");
  expect_declined(shape_of(8, 4, 2, 264), "heads of size 264", "up to 128");
  expect_right(shape_of(8));
}

TEST_F(CudnnAttentionTest, DeclinesBeforeAmpere) {
  standin::configure({.major = 7});
  expect_declined(shape_of(8), "refuses", "sm_80");
}

TEST_F(CudnnAttentionTest, DeclinesWithoutAnEngine) {
  cudnn().fault = CudnnFault::refuses;
  expect_declined(shape_of(8), "no engine", "newer cuDNN");
}

TEST_F(CudnnAttentionTest, DeclinesWhereTheLibraryDoesNotStart) {
  cudnn().fault = CudnnFault::missing;
  expect_declined(shape_of(8), "SUBLIBRARY_LOADING_FAILED", "install cuDNN 9");
}

TEST_F(CudnnAttentionTest, DeclinesAnOldLibrary) {
  cudnn().fault = CudnnFault::old;
  expect_declined(shape_of(8), "cuDNN 9.10 is too old", "LD_LIBRARY_PATH");
}

TEST_F(CudnnAttentionTest, AFailedForwardEndsThatShapeAlone) {
  const AttentionCall call = call_for(shape_of(8));
  cudnn().fault = CudnnFault::fails_forward;
  EXPECT_FALSE(forward(call));
  cudnn().fault = CudnnFault::none;
  EXPECT_FALSE(backward(call));
  expect_declined(call.shape, "failed in the forward pass", "newer cuDNN");
  EXPECT_THAT(attention.warning(), HasSubstr("CUDNN_STATUS_EXECUTION_FAILED"));
  expect_right(shape_of(9));
}

TEST_F(CudnnAttentionTest, AFailedBackwardLeavesForwardsResults) {
  cudnn().fault = CudnnFault::fails_backward;
  const AttentionCall call = call_for(shape_of(8));
  EXPECT_TRUE(forward(call));
  EXPECT_FALSE(backward(call));
  EXPECT_TRUE(holds(call.out, expected.out, 0.01));
  EXPECT_TRUE(holds(call.log_sums, expected.log_sums, 1e-5));
  expect_declined(call.shape, "failed in the backward pass", "newer cuDNN");
}

TEST_F(CudnnAttentionTest, ABadCallIsDeclinedAndTheNextIsNot) {
  const AttentionCall good = call_for(shape_of(8));
  AttentionCall cramped = good;
  --cramped.workspace.count;
  EXPECT_FALSE(backward(cramped));
  EXPECT_THAT(attention.warning(), HasSubstr("needs a workspace"));

  std::vector<AttentionCall> shifted(6, good);
  shifted[0].qkv = good.qkv + 4;
  shifted[1].out = good.out + 4;
  shifted[2].d_out = good.d_out + 4;
  shifted[3].d_qkv = good.d_qkv + 4;
  shifted[4].log_sums += 2;
  shifted[5].workspace.offset_bytes += 8;
  for (const AttentionCall& call : shifted) {
    EXPECT_FALSE(backward(call));
    EXPECT_THAT(attention.warning(), HasSubstr("a multiple of 16 bytes"));
  }
  EXPECT_EQ(cudnn().backward, 0);
  EXPECT_TRUE(forward(good) && backward(good));
}

TEST(CudnnAttentionBuild, SaysHowToGetCudnn) {
  if (standin::has_cudnn()) GTEST_SKIP() << "this build has cuDNN";
  cuda::CudnnAttention attention;
  EXPECT_EQ(attention.prepare(shape_of(8)), std::nullopt);
  EXPECT_FALSE(attention.run(nullptr, {.shape = shape_of(8)}));
  EXPECT_THAT(attention.warning(), HasSubstr("make cuda-toolkit"));
}

// The figures are the real cuDNN 9.19's, from its heuristics for an H100 that was only described to
// it, by CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION.
TEST(CudnnWorkspace, IsWhatCudnnAsksForOnAnH100) {
  const auto both_forms = [](int64_t sequences, AttentionShape shape) {
    shape.sequences = sequences;
    return std::vector{cudnn_workspace_bytes(shape), cudnn_workspace_bytes(deterministic(shape))};
  };
  using ::testing::ElementsAre;
  EXPECT_THAT(both_forms(3, shape_of(37, 9, 3, 24)), ElementsAre(196'156, 542'620));
  EXPECT_THAT(both_forms(2, shape_of(64, 4, 2, 192, 128)), ElementsAre(723'200, 461'056));
  EXPECT_THAT(both_forms(1, shape_of(1025, 4, 1, 32)), ElementsAre(1'066'256, 10'568'464));
  EXPECT_THAT(both_forms(8, shape_of(512, 12, 12, 64)), ElementsAre(12'779'776, 50'528'512));
  EXPECT_THAT(both_forms(1, shape_of(8192, 32, 8, 128)), ElementsAre(269'484'288, 4'430'233'856));
}

}  // namespace
}  // namespace synclab::testing
