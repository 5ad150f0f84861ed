// One micro-batch's way through one stage of a transformer, forward and backward.
#include <algorithm>
#include <numeric>

#include "core/statistics.h"
#include "model/attention.h"
#include "model/transformer.h"

namespace synclab {

class Transformer::Run final : public MicroBatch {
 public:
  // What all of a worker's micro-batches use.
  struct Shared {
    Allocation memory;
    Allocation angles;
  };

  Run(const Transformer& model, Device& device, Shape largest, const Surroundings& surroundings,
      int64_t own_count, std::shared_ptr<const Shared> shared)
      : model_(model),
        config_(model.config_),
        device_(device),
        position_(surroundings.position),
        partners_(surroundings.partners),
        repeater_(surroundings.repeater),
        residuals_(model.residuals_of(position_.stage)),
        shared_(std::move(shared)),
        memory_(device.allocate_floats(own_count)),
        tokens_(device.allocate(3 * largest.tokens(), ElementType::i32)),
        losses_(device.allocate_floats(largest.tokens())),
        loss_sum_(device.allocate(sizeof(double), ElementType::byte)) {
    Carver own(memory_.floats());
    Carver common(shared_->memory.floats());
    a_ = model.carve(largest, position_.stage, own, common);
    for (size_t i = 0; i < residuals_.size(); ++i)
      a_.residuals[i].memory.state = states_.emplace_back(residuals_[i].block->make_state()).get();
  }

  void forward(const Batch& batch, float loss_weight, ParameterStore& store) override {
    shape_ = batch.shape;
    place_ = batch.place;
    loss_weight_ = loss_weight;
    if (is_first() || is_last()) upload_tokens(batch);
    const Pass pass = pass_with(store);
    is_first() ? embed(pass) : partners_->receive(Phase::forward, a_.stream[0], vectors());
    for (size_t i = 0; i < residuals_.size(); ++i)
      visit(pass, i, Phase::forward, [&] { forward_residual(pass, i); });
    is_last() ? score(pass) : partners_->send(Phase::forward, a_.stream.back(), vectors());
  }

  void backward(ParameterStore& store) override {
    const Pass pass = pass_with(store);
    is_last() ? score_backward(pass) : partners_->receive(Phase::backward, a_.d_stream, vectors());
    for (size_t i = residuals_.size(); i-- > 0;)
      visit(pass, i, Phase::backward, [&] { backward_residual(pass, i); });
    is_first() ? embed_backward(pass) : partners_->send(Phase::backward, a_.d_stream, vectors());
  }

  double loss_sum() override {
    double sum = kUnknown;  // as a device without arithmetic leaves it
    device_.download(loss_sum_, std::span(&sum, 1));
    return sum;
  }

 private:
  bool is_first() const { return position_.stage == 0; }
  bool is_last() const { return position_.stage + 1 == config_.stages; }
  bool is_sliced() const { return config_.slices > 1; }
  bool uses_table_twice() const { return config_.ties_embeddings && config_.stages == 1; }
  int64_t vectors() const { return shape_.tokens() * config_.hidden; }

  const int32_t* inputs() const { return tokens_.integers(); }
  const int32_t* targets() const { return inputs() + shape_.tokens(); }
  const int32_t* by_token() const { return targets() + shape_.tokens(); }

  // Every slice adds a block's own loss to its term, so each weighs that much less.
  Pass pass_with(ParameterStore& store) const {
    return {device_, store,
            shape_,  shared_->angles.floats(),
            place_,  loss_weight_ / static_cast<float>(config_.slices)};
  }

  void visit(const Pass& pass, size_t i, Phase phase, const std::function<void()>& work) {
    const Residual& residual = residuals_[i];
    pass.store.approach(residual.layer, phase);
    if (repeater_ == nullptr) return work();
    const bool is_at_turn = std::ranges::count(residuals_.subspan(i), residual.kind,
                                               &Residual::kind) <= Repeater::kRuns;
    if (repeater_->run(residual.kind, phase, is_at_turn, work) || phase == Phase::forward) return;
    for (int64_t tensor = residual.tensors.end(); tensor-- > residual.tensors.begin;)
      pass.store.release_gradient(static_cast<int>(tensor));
  }

  void forward_residual(const Pass& pass, size_t i) {
    const Residual& residual = residuals_[i];
    const auto& [normed, memory] = a_.residuals[i];
    float* y = is_sliced() ? partners_->term() : a_.stream[i + 1];
    residual.norm.forward(pass, a_.stream[i], normed);
    residual.block->forward(pass, memory, normed.y, y);
    if (is_sliced()) partners_->sum(vectors(), residual.layer, Phase::forward);
    pass.launch(kernels::Sum{{{y, a_.stream[i]}, 2}, {{a_.stream[i + 1]}, 1}, vectors()});
  }

  void backward_residual(const Pass& pass, size_t i) {
    const Residual& residual = residuals_[i];
    const auto& [normed, memory] = a_.residuals[i];
    if (config_.recomputes) {  // only what the block saves is wanted, so slices have nothing to sum
      Pass again = pass;
      again.is_recomputing = true;
      residual.norm.forward(again, a_.stream[i], normed);
      residual.block->forward(again, memory, normed.y, a_.d_normed);
    }
    residual.block->backward(pass, memory, normed.y, a_.d_stream, a_.d_normed);
    norm_backward(pass, residual.norm, residual.layer, a_.stream[i], normed);
  }

  // From d_normed into d_stream. It is linear, so slices can sum after it as well as before.
  void norm_backward(const Pass& pass, const Norm& norm, int layer, const float* x,
                     const Norm::Saved& normed) const {
    if (!is_sliced())
      return norm.backward(pass, x, normed, a_.d_normed, a_.d_stream, a_.norm_scratch);
    float* term = partners_->term();
    zero(pass, term, vectors());
    norm.backward(pass, x, normed, a_.d_normed, term, a_.norm_scratch);
    partners_->sum(vectors(), layer, Phase::backward);
    pass.launch(kernels::Sum{{{a_.d_stream, term}, 2}, {{a_.d_stream}, 1}, vectors()});
  }

  void embed(const Pass& pass) {
    const int table = model_.embedding_.tensor();
    float* y = is_sliced() ? partners_->term() : a_.stream[0];
    pass.store.approach(kEmbeddingLayer, Phase::forward);
    pass.launch(
        kernels::Embed{pass.store.acquire(table), inputs(), y, shape_.tokens(), config_.hidden});
    pass.store.release(table);
    if (!is_sliced()) return;
    partners_->sum(vectors(), kEmbeddingLayer, Phase::forward);
    pass.launch(kernels::Sum{{{y}, 1}, {{a_.stream[0]}, 1}, vectors()});
  }

  void embed_backward(const Pass& pass) {
    const int table = model_.embedding_.tensor();
    pass.store.approach(kEmbeddingLayer, Phase::backward);
    const Gradient d_table = pass.store.acquire_gradient(table);
    if (!d_table.accumulate && !uses_table_twice())
      zero(pass, d_table.data, model_.words() * config_.hidden);
    pass.launch(kernels::EmbedBackward{a_.d_stream, inputs(), by_token(), d_table.data,
                                       shape_.tokens(), config_.hidden});
    pass.store.release_gradient(table);
  }

  void score(const Pass& pass) {
    const int64_t rows = shape_.tokens();
    pass.store.approach(model_.output_layer(), Phase::forward);
    model_.final_norm_.forward(pass, a_.stream.back(), a_.final_normed);
    model_.output().forward(pass, a_.final_normed.y, a_.logits);
    if (is_sliced()) {
      const kernels::SlicedLogits logits{a_.logits, targets(),      partners_->term(),
                                         rows,      model_.words(), config_.slices};
      const int64_t shares = rows * (config_.slices + 1);
      zero(pass, logits.shares, shares);
      pass.launch(kernels::ShareLogits{logits, position_.slice});
      partners_->sum(shares, model_.output_layer(), Phase::forward);
      pass.launch(kernels::SlicedCrossEntropy{logits, losses_.floats(), loss_weight_});
    } else {
      pass.launch(kernels::CrossEntropy{a_.logits, targets(), losses_.floats(), rows,
                                        model_.words(), loss_weight_});
    }
    pass.launch(kernels::Total{losses_.floats(), loss_sum_.as<double>(), rows});
  }

  void score_backward(const Pass& pass) {
    pass.store.approach(model_.output_layer(), Phase::backward);
    model_.output().backward_and_keep(pass, a_.final_normed.y, a_.logits, a_.d_normed);
    if (!uses_table_twice()) pass.store.release_gradient(model_.output().tensor());
    zero(pass, a_.d_stream, vectors());
    norm_backward(pass, model_.final_norm_, model_.output_layer(), a_.stream.back(),
                  a_.final_normed);
  }

  static void zero(const Pass& pass, float* values, int64_t count) {
    pass.launch(kernels::Sum{{}, {{values}, 1}, count});
  }

  // Numbered within this slice's part of the vocabulary, and negative outside it.
  void upload_tokens(const Batch& batch) {
    host_tokens_ = batch.inputs;
    host_tokens_.insert(host_tokens_.end(), batch.targets.begin(), batch.targets.end());
    for (int32_t& token : host_tokens_) {
      token -= static_cast<int32_t>(position_.slice * model_.words());
      if (token >= model_.words()) token = -1;
    }
    host_tokens_.resize(3 * shape_.tokens());
    const std::span rows = std::span(host_tokens_).last(shape_.tokens());
    std::iota(rows.begin(), rows.end(), 0);
    if (device_.computes())
      std::ranges::stable_sort(rows, {}, [&](int32_t row) { return batch.inputs[row]; });
    device_.upload(std::span(host_tokens_), tokens_.slice({0, std::ssize(host_tokens_)}));
  }

  const Transformer& model_;
  const TransformerConfig& config_;
  Device& device_;
  Position position_;
  Partners* partners_;
  Repeater* repeater_;
  std::span<const Residual> residuals_;

  std::shared_ptr<const Shared> shared_;
  Allocation memory_;
  Allocation tokens_;
  Allocation losses_;
  Allocation loss_sum_;
  Activations a_{};
  std::vector<std::unique_ptr<Interface>> states_;  // by residual

  Shape shape_;
  BatchPlace place_;
  float loss_weight_ = 0;
  std::vector<int32_t> host_tokens_;
};

std::vector<std::unique_ptr<MicroBatch>> Transformer::make_micro_batches(
    Device& device, Shape largest, int64_t count, const Surroundings& surroundings) const {
  Carver own;
  Carver common;
  carve(largest, surroundings.position.stage, own, common);
  const auto shared = std::make_shared<const Run::Shared>(
      Run::Shared{device.allocate_floats(common.used()),
                  device.allocate_floats(largest.length * config_.head_width())});
  if (device.computes()) {
    std::vector<float> angles = rope_angles(largest.length, config_);
    device.upload(std::span(angles), shared->angles);
  }
  std::vector<std::unique_ptr<MicroBatch>> runs(count);
  for (auto& run : runs)
    run = std::make_unique<Run>(*this, device, largest, surroundings, own.used(), shared);
  return runs;
}

}  // namespace synclab
