#include "model/transformer.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "core/statistics.h"
#include "model/attention.h"
#include "model/feed_forward.h"
#include "model/latent_attention.h"

namespace synclab {

struct Transformer::Activations {
  struct OfResidual {
    Norm::Saved normed;
    Block::Memory memory;
  };

  std::vector<float*> stream;  // x before each residual, and after the last
  std::vector<OfResidual> residuals;
  Norm::Saved final_normed;
  float* logits;  // their gradient, once the loss is known
  float* d_stream;
  float* d_normed;
  float* norm_scratch;
};

class Transformer::Run final : public MicroBatch {
 public:
  Run(const Transformer& model, Device& device, Shape largest)
      : model_(model),
        device_(device),
        memory_(device.allocate_floats(model.activation_bytes(largest) / kFloatBytes)),
        tokens_(device.allocate(3 * largest.tokens(), ElementType::i32)),
        losses_(device.allocate_floats(largest.tokens())),
        loss_sum_(device.allocate(sizeof(double), ElementType::byte)) {
    Carver carver(memory_.floats());
    a_ = model.carve(largest, carver);
    for (size_t i = 0; i < a_.residuals.size(); ++i) {
      a_.residuals[i].memory.state =
          states_.emplace_back(model.residuals_[i].block->make_state()).get();
    }
    angles_ = device.allocate_floats(largest.length * model.config_.head_width());
    if (!device.computes()) return;
    std::vector<float> angles = rope_angles(largest.length, model.config_);
    device.upload(std::span(angles), angles_);
  }

  void forward(const Batch& batch, float loss_weight, ParameterStore& store) override {
    upload_tokens(batch);
    place_ = batch.place;
    loss_weight_ = loss_weight;
    const Pass pass{device_, store, shape_, angles_.floats(), place_, loss_weight_};
    const int64_t rows = shape_.tokens();
    const int64_t hidden = model_.config_.hidden;
    const int table = model_.embedding_.tensor();

    pass.launch(kernels::Embed{store.acquire(table), inputs(), a_.stream[0], rows, hidden});
    store.release(table);
    for (size_t i = 0; i < a_.residuals.size(); ++i) {
      const auto& [norm, block] = model_.residuals_[i];
      const auto& [normed, memory] = a_.residuals[i];
      float* next = a_.stream[i + 1];
      norm.forward(pass, a_.stream[i], normed);
      block->forward(pass, memory, normed.y, next);
      pass.launch(kernels::Sum{{{next, a_.stream[i]}, 2}, {{next}, 1}, rows * hidden});
    }
    model_.final_norm_.forward(pass, a_.stream.back(), a_.final_normed);
    model_.output().forward(pass, a_.final_normed.y, a_.logits);
    pass.launch(kernels::CrossEntropy{a_.logits, targets(), losses_.floats(), rows,
                                      model_.config_.vocabulary, loss_weight});
    pass.launch(kernels::Total{losses_.floats(), loss_sum_.as<double>(), rows});
  }

  void backward(ParameterStore& store) override {
    const Pass pass{device_, store, shape_, angles_.floats(), place_, loss_weight_};
    const int64_t rows = shape_.tokens();
    const int64_t hidden = model_.config_.hidden;
    const int table = model_.embedding_.tensor();

    model_.output().backward_and_keep(pass, a_.final_normed.y, a_.logits, a_.d_normed);
    if (model_.output_) store.release_gradient(model_.output_->tensor());
    pass.launch(kernels::Sum{{}, {{a_.d_stream}, 1}, rows * hidden});
    model_.final_norm_.backward(pass, a_.stream.back(), a_.final_normed, a_.d_normed, a_.d_stream,
                                a_.norm_scratch);
    for (size_t i = a_.residuals.size(); i-- > 0;) {
      const auto& [norm, block] = model_.residuals_[i];
      const auto& [normed, memory] = a_.residuals[i];
      block->backward(pass, memory, normed.y, a_.d_stream, a_.d_normed);
      norm.backward(pass, a_.stream[i], normed, a_.d_normed, a_.d_stream, a_.norm_scratch);
    }
    const Gradient d_table = store.acquire_gradient(table);
    if (model_.output_ && !d_table.accumulate)
      pass.launch(kernels::Sum{{}, {{d_table.data}, 1}, model_.config_.vocabulary * hidden});
    pass.launch(
        kernels::EmbedBackward{a_.d_stream, inputs(), by_token(), d_table.data, rows, hidden});
    store.release_gradient(table);
  }

  double loss_sum() override {
    double sum = kUnknown;  // as a device without arithmetic leaves it
    device_.download(loss_sum_, std::span(&sum, 1));
    return sum;
  }

 private:
  const int32_t* inputs() const { return tokens_.integers(); }
  const int32_t* targets() const { return inputs() + shape_.tokens(); }
  const int32_t* by_token() const { return targets() + shape_.tokens(); }

  void upload_tokens(const Batch& batch) {
    shape_ = batch.shape;
    host_tokens_ = batch.inputs;
    host_tokens_.insert(host_tokens_.end(), batch.targets.begin(), batch.targets.end());
    host_tokens_.resize(3 * shape_.tokens());
    const std::span rows = std::span(host_tokens_).last(shape_.tokens());
    std::iota(rows.begin(), rows.end(), 0);
    std::ranges::stable_sort(rows, {}, [&](int32_t row) { return batch.inputs[row]; });
    device_.upload(std::span(host_tokens_), tokens_.slice({0, std::ssize(host_tokens_)}));
  }

  const Transformer& model_;
  Device& device_;
  Allocation memory_;
  Allocation tokens_;
  Allocation losses_;
  Allocation loss_sum_;
  Allocation angles_;
  Activations a_{};
  std::vector<std::unique_ptr<Interface>> states_;  // by residual
  Shape shape_;
  BatchPlace place_;
  float loss_weight_ = 0;
  std::vector<int32_t> host_tokens_;
};

Transformer::Transformer(const TransformerConfig& config, const MakeBlock& make_block)
    : config_(config),
      embedding_(layout_, "embedding", config.hidden, config.vocabulary),
      residuals_(make_residuals(make_block)),
      final_norm_(layout_, "final_norm", config.hidden, config.norm_epsilon) {
  if (!config.ties_embeddings) output_.emplace(layout_, "output", config.hidden, config.vocabulary);
}

int64_t Transformer::activation_bytes(Shape largest) const {
  Carver measure;
  carve(largest, measure);
  return measure.used() * kFloatBytes;
}

std::unique_ptr<MicroBatch> Transformer::make_micro_batch(Device& device, Shape largest) const {
  return std::make_unique<Run>(*this, device, largest);
}

std::vector<Transformer::Residual> Transformer::make_residuals(const MakeBlock& make_block) {
  const int64_t hidden = config_.hidden;
  const auto norm = [&](const std::string& block) {
    return Norm(layout_, block + ".norm", hidden, config_.norm_epsilon);
  };
  const auto attend = [&](const std::string& name) -> std::unique_ptr<Block> {
    if (config_.has_arithmetic()) return std::make_unique<Attention>(layout_, name, config_);
    return std::make_unique<LatentAttention>(layout_, name, config_);
  };
  std::vector<Residual> residuals;
  for (int layer = 0; layer < config_.layers; ++layer) {
    const std::string attention = fmt::format("layers.{}.attention", layer);
    const std::string feed_forward = fmt::format("layers.{}.feed_forward", layer);
    residuals.push_back({norm(attention), attend(attention)});
    std::unique_ptr<Block>& block = residuals.emplace_back(Residual{norm(feed_forward), {}}).block;
    if (make_block) block = make_block(layout_, layer);
    if (!block)
      block = std::make_unique<FeedForward>(layout_, feed_forward, hidden, config_.feed_forward,
                                            config_.activation);
  }
  return residuals;
}

Transformer::Activations Transformer::carve(Shape largest, Carver& memory) const {
  const int64_t vectors = largest.tokens() * config_.hidden;
  Activations a{};
  a.stream.push_back(memory.take(vectors));
  int64_t scratch_count = 0;
  for (const auto& [norm, block] : residuals_) {
    Block::Memory needs;
    block->measure(largest, needs);
    scratch_count = std::max(scratch_count, needs.scratch.used());
    a.residuals.push_back(
        {norm.carve_saved(largest, memory), {.saved = Carver(memory.take(needs.saved.used()))}});
    a.stream.push_back(memory.take(vectors));
  }
  const Carver scratch(memory.take(scratch_count));  // the blocks take turns with it
  for (Activations::OfResidual& residual : a.residuals) residual.memory.scratch = scratch;

  a.final_normed = final_norm_.carve_saved(largest, memory);
  a.logits = memory.take(largest.tokens() * config_.vocabulary);
  a.d_stream = memory.take(vectors);
  a.d_normed = memory.take(vectors);
  a.norm_scratch = final_norm_.carve_scratch(largest, memory);
  return a;
}

}  // namespace synclab
