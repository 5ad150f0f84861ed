// What a transformer asks of its device, counted on the modelled one, beside closed formulas.
#include <gmock/gmock.h>

#include "device/modelled/costs.h"
#include "device/modelled/modelled_device.h"
#include "model/data/dataset.h"
#include "model/transformer.h"
#include "tests/support/forwarding_device.h"
#include "tests/support/lone_model.h"

namespace synclab::testing {
namespace {

struct Counts {
  int64_t launches = 0;  // of kernels other than products and attention
  int64_t bytes = 0;     // that those move
  double product_flops = 0;
  double attention_flops = 0;
  int64_t kept_bytes = 0;
};

class CountingDevice final : public ForwardingDevice {
 public:
  CountingDevice()
      : ForwardingDevice(make_modelled_device(
            {.now_s = [] { return 0.0; }, .sleep = [](double) {}, .wake_by = [](double) {}})) {}

  void launch(Stream /*stream*/, const Kernel& kernel) override {
    ++counts.launches;
    counts.bytes += cost_of(kernel).bytes;
  }
  void multiply(Stream /*stream*/, const Product& product) override {
    counts.product_flops += cost_of(product).flops;
  }
  void attention(Stream /*stream*/, const AttentionCall& call) override {
    counts.attention_flops += cost_of(call).flops;
  }

  Counts counts;
};

constexpr Shape kShape{1, 8192};

TransformerConfig llama_8b(int64_t layers) {
  TransformerConfig config = transformer_presets()[3].config;
  config.layers = layers;
  config.precision = ElementType::bf16;
  return config;
}

Counts count_passes(const Transformer& model) {
  CountingDevice device;
  LoneModel lone(device, model, kShape, 1);
  lone.forward({.shape = kShape}, false);
  lone.backward();
  device.counts.kept_bytes = model.activation_bytes(kShape, 0, 1);
  return device.counts;
}

TEST(LayerOf8b, MovesAndKeepsLittleMoreThanItMust) {
  const Counts two = count_passes(Transformer(llama_8b(2)));
  const Counts one = count_passes(Transformer(llama_8b(1)));
  constexpr int64_t kHidden = 4096;
  constexpr int64_t kInner = 14336;
  constexpr int64_t kKeys = 1024;

  // In elements a token, each read or written once. A norm with its residual has two inputs and two
  // outputs, and backward three and one. The rotation turns queries and keys, forward and backward.
  // The gate has two inputs and one output, and backward three and two.
  constexpr int64_t kLeast = 2 * (4 + 4) * kHidden + 2 * 2 * (kHidden + kKeys) + (3 + 5) * kInner;
  const int64_t moved = (two.bytes - one.bytes) / kShape.tokens();
  EXPECT_THAT(moved, ::testing::AllOf(::testing::Ge(2 * kLeast), ::testing::Le(1.3 * 2 * kLeast)));

  // Each norm's input and output, q, k and v, attention's output, and the gate's inputs. Many
  // trainers keep the gate's output too.
  constexpr int64_t kFused = 4 * kHidden + (kHidden + 2 * kKeys) + kHidden + 2 * kInner;
  const int64_t kept = (two.kept_bytes - one.kept_bytes) / kShape.tokens();
  EXPECT_LE(kept, 1.1 * 2 * kFused);

  // Eight as above, and two sums for each gain's gradient.
  EXPECT_EQ(two.launches - one.launches, 12);
  fmt::print(
      "A layer of 8b: {} launches; a token moves {} bytes (least {}) and keeps {} (fused {})\n",
      two.launches - one.launches, moved, 2 * kLeast, kept, 2 * kFused);
}

// Fused attention has 7 products where the model's FLOPs count 6.
TEST(Transformer, ComputesNoProductTwiceButAttentionsScores) {
  const Transformer model(llama_8b(2));
  const Counts counts = count_passes(model);
  EXPECT_NEAR((counts.product_flops + counts.attention_flops * 6 / 7) /
                  model.flops_per_sample(kShape.length),
              1, 1e-4);
}

TEST(Transformer, NeverHoldsWholeLogits) {
  const Transformer model(llama_8b(1));
  const int64_t logits_bytes = 2 * kShape.tokens() * llama_8b(1).vocabulary;
  EXPECT_LT(model.activation_bytes(kShape, 0, 1), logits_bytes);
}

}  // namespace
}  // namespace synclab::testing
