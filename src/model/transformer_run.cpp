// One micro-batch's way through one stage of a transformer, forward and backward.
#include <algorithm>

#include "model/batch_buffers.h"
#include "model/layers/attention.h"
#include "model/transformer.h"

namespace synclab {

class Transformer::Run final : public MicroBatch {
 public:
  // What all of a worker's micro-batches use.
  struct Shared {
    Allocation memory;
    Allocation angles;
    Allocation attention_workspace;
  };

  Run(const Transformer& model, Device& device, Shape largest, const ModelContext& context,
      int64_t own_bytes, std::shared_ptr<const Shared> shared)
      : model_(model),
        config_(model.config_),
        device_(device),
        coordinate_(context.coordinate),
        group_(context.group),
        repeater_(context.repeater),
        residuals_(model.residuals_of(coordinate_.pp_rank)),
        shared_(std::move(shared)),
        memory_(device.allocate(own_bytes, ElementType::byte)),
        words_(model.words(coordinate_.tp_rank)),
        batch_(device, largest.tokens(), words_) {
    Carver own(memory_.data());
    Carver common(shared_->memory.data());
    a_ = model.carve(largest, coordinate_.pp_rank, own, common);
    for (size_t i = 0; i < residuals_.size(); ++i)
      a_.residuals[i].memory.state = states_.emplace_back(residuals_[i].block->make_state()).get();
    if (!is_tensor_parallel()) return;
    a_.branch = {View(group_->term()).data, config_.precision};
    shares_ = group_->term() + model.shares_offset(largest);
  }

  // It ends before the output layer, whose logits are not kept: see score().
  void forward(const Batch& batch, float loss_weight, ParameterStore& store) override {
    shape_ = batch.shape;
    place_ = batch.place;
    loss_weight_ = loss_weight;
    if (is_first() || is_last()) batch_.upload(batch);
    const Pass pass = pass_with(store);
    is_first() ? embed(pass) : group_->receive_values(Phase::forward, a_.stream[0], vectors());
    for (size_t i = 0; i < residuals_.size(); ++i)
      visit(pass, i, Phase::forward, [&] { forward_residual(pass, i); });

    const Norm::Addition last = *addition_before(residuals_.size());
    if (is_last()) {
      store.approach(model_.output_layer(), Phase::forward);
      model_.final_norm_.forward(pass, a_.stream.back(), a_.final_normed, last);
      unscored_ = &store;
    } else {
      pass.add({last.before, last.branch}, a_.stream.back(), vectors());
      group_->send_values(Phase::forward, a_.stream.back(), vectors());
    }
  }

  void backward(ParameterStore& store) override {
    const Pass pass = pass_with(store);
    is_last() ? output_backward(pass)
              : group_->receive_values(Phase::backward, a_.d_stream, vectors());
    for (size_t i = residuals_.size(); i-- > 0;)
      visit(pass, i, Phase::backward, [&] { backward_residual(pass, i); });
    is_first() ? embed_backward(pass)
               : group_->send_values(Phase::backward, a_.d_stream, vectors());
  }

  double loss_sum() override {
    if (unscored_ != nullptr) score(pass_with(*unscored_), false);
    return batch_.latest_total();
  }

  double take_losses() override { return batch_.take_running_sum(); }

 private:
  bool is_first() const { return coordinate_.pp_rank == 0; }
  bool is_last() const { return coordinate_.pp_rank + 1 == config_.pp_size; }
  bool is_tensor_parallel() const { return config_.tp_size > 1; }
  bool uses_table_twice() const { return config_.ties_embeddings && config_.pp_size == 1; }
  int64_t vectors() const { return shape_.tokens() * config_.hidden; }

  // Every tensor-parallel rank adds a block's own loss to its term, so each weighs that much less.
  Pass pass_with(ParameterStore& store) const {
    return {.device = device_,
            .store = store,
            .shape = shape_,
            .precision = config_.precision,
            .rope_angles = shared_->angles.floats(),
            .attention_workspace = shared_->attention_workspace,
            .place = place_,
            .loss_weight = loss_weight_ / static_cast<float>(config_.tp_size),
            .tp_rank = coordinate_.tp_rank,
            .bias_scratch = a_.bias_scratch};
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

  // A block's result stays in `branch` until the next norm adds it to the stream.
  std::optional<Norm::Addition> addition_before(size_t i) const {
    if (i == 0) return std::nullopt;
    return Norm::Addition{a_.stream[i - 1], a_.branch};
  }

  void sum_branch(int layer, Phase phase) const {
    if (is_tensor_parallel()) group_->all_reduce(a_.branch, vectors(), layer, phase);
  }

  void forward_residual(const Pass& pass, size_t i) {
    const Residual& residual = residuals_[i];
    const auto& [normed, memory, after] = a_.residuals[i];
    residual.norm.forward(pass, a_.stream[i], normed, addition_before(i));
    residual.block->forward(pass, memory, normed.y, a_.branch);
    sum_branch(residual.layer, Phase::forward);
    if (residual.after) residual.after->forward(pass, a_.branch, after);
  }

  void backward_residual(const Pass& pass, size_t i) {
    const Residual& residual = residuals_[i];
    const auto& [normed, memory, after] = a_.residuals[i];
    if (config_.recomputes) {  // only what the block saves is wanted, so tensor-parallel ranks have
                               // nothing to sum
      Pass again = pass;
      again.is_recomputing = true;
      pass.store.recompute([&] {
        residual.norm.forward(again, a_.stream[i], a_.residuals[i].normed);
        residual.block->forward(again, a_.residuals[i].memory, a_.residuals[i].normed.y, a_.branch);
      });
    }
    if (residual.after)
      residual.after->backward(pass, a_.branch, after, a_.d_stream, a_.branch, false,
                               a_.norm_scratch);
    residual.block->backward(pass, memory, normed.y, a_.d_stream, a_.branch);
    sum_branch(residual.layer, Phase::backward);
    residual.norm.backward(pass, a_.stream[i], normed, a_.branch, a_.d_stream, true,
                           a_.norm_scratch);
  }

  void embed(const Pass& pass) {
    const int tensor = model_.embedding_.tensor();
    const View y = is_tensor_parallel() ? a_.branch : a_.stream[0];
    pass.store.approach(kEmbeddingLayer, Phase::forward);
    const View table = pass.store.acquire_weights(tensor);
    pass.launch_typed([&]<class T>(T) {
      return kernels::EmbedAs<T>{table.as<T>(), batch_.inputs(), y.as<T>(), shape_.tokens(),
                                 config_.hidden};
    });
    pass.store.release(tensor);
    sum_branch(kEmbeddingLayer, Phase::forward);
    if (is_tensor_parallel()) pass.add({y}, a_.stream[0], vectors());
    if (model_.positions_ < 0) return;
    pass.add({a_.stream[0], pass.store.acquire_weights(model_.positions_)}, a_.stream[0],
             vectors());
    pass.store.release(model_.positions_);
  }

  void embed_backward(const Pass& pass) {
    const int tensor = model_.embedding_.tensor();
    pass.store.approach(kEmbeddingLayer, Phase::backward);
    if (model_.positions_ >= 0) {
      pass.add({}, pass.store.acquire_gradient(model_.positions_).data,
               config_.positions * config_.hidden);
      pass.store.release_gradient(model_.positions_);
    }
    const Gradient d_table = pass.store.acquire_gradient(tensor);
    if (!d_table.accumulate && !uses_table_twice())
      pass.add({}, d_table.data, words_.count * config_.hidden);
    const int32_t* by_token = batch_.upload_order();
    pass.launch_typed([&]<class T>(T) {
      return kernels::EmbedBackwardAs<T>{a_.d_stream.as<T>(), batch_.inputs(), by_token,
                                         d_table.data,        shape_.tokens(), config_.hidden};
    });
    pass.store.release_gradient(tensor);
  }

  void output_backward(const Pass& pass) {
    pass.store.approach(model_.output_layer(), Phase::backward);
    score(pass, true);
    if (model_.logits_bias_) pass.store.release_gradient(model_.logits_bias_->tensor());
    if (!uses_table_twice()) pass.store.release_gradient(model_.output().tensor());
    sum_branch(model_.output_layer(), Phase::backward);
    model_.final_norm_.backward(pass, a_.stream.back(), a_.final_normed, a_.branch, a_.d_stream,
                                false, a_.norm_scratch);
  }

  // The output layer and the loss, for some rows at a time. Their gradients are taken while their
  // logits are at hand, so those are neither kept nor computed twice.
  void score(Pass pass, bool with_gradients) {
    const Linear output = model_.output().with_outputs(words_.count);
    const std::optional<Bias>& bias = model_.logits_bias_;
    const int64_t pieces = std::max<int64_t>(1, ceil_div(shape_.tokens(), config_.loss_rows));
    for (int64_t piece = 0; piece < pieces; ++piece) {
      const Range rows = Range{0, shape_.tokens()}.block(piece, config_.loss_rows);
      const View x = a_.final_normed.y + rows.begin * config_.hidden;
      pass.shape = {1, rows.count};
      output.forward(pass, x, a_.logits);
      if (bias) bias->forward(pass, a_.logits, words_.count);
      with_element(config_.precision,
                   [&]<class T>(T) { cross_entropy(pass, a_.logits.as<T>(), rows); });
      if (!with_gradients) continue;
      if (bias) bias->backward(pass, a_.logits, words_.count, piece > 0);
      output.backward_input(pass, a_.logits, a_.branch + rows.begin * config_.hidden);
      output.backward_weight(pass, x, a_.logits, piece > 0);
    }
    batch_.total(with_gradients);
    unscored_ = nullptr;
  }

  // The logits become their gradient.
  template <class T>
  void cross_entropy(const Pass& pass, T* logits, Range rows) const {
    const int32_t* targets = batch_.targets() + rows.begin;
    float* losses = batch_.losses() + rows.begin;
    if (!is_tensor_parallel()) {
      return pass.launch(kernels::CrossEntropyAs<T>{logits, targets, losses, rows.count,
                                                    words_.count, loss_weight_});
    }
    const kernels::SlicedLogitsAs<T> sliced{logits,     targets,      shares_,
                                            rows.count, words_.count, config_.tp_size};
    const int64_t shares = rows.count * (config_.tp_size + 1);
    pass.add({}, shares_, shares);
    pass.launch(kernels::ShareLogitsAs<T>{sliced, coordinate_.tp_rank});
    group_->all_reduce(shares_, shares, model_.output_layer(), Phase::forward);
    pass.launch(kernels::SlicedCrossEntropyAs<T>{sliced, losses, loss_weight_});
  }

  const Transformer& model_;
  const TransformerConfig& config_;
  Device& device_;
  MeshCoordinate coordinate_;
  ModelParallelGroup* group_;
  Repeater* repeater_;
  std::span<const Residual> residuals_;

  std::shared_ptr<const Shared> shared_;
  Allocation memory_;
  Range words_;
  BatchBuffers batch_;
  Activations a_;
  float* shares_ = nullptr;
  std::vector<std::unique_ptr<Interface>> states_;  // by residual

  Shape shape_;
  BatchPlace place_;
  float loss_weight_ = 0;
  ParameterStore* unscored_ = nullptr;  // that of a forward pass whose loss is still to come
};

std::vector<std::unique_ptr<MicroBatch>> Transformer::allocate_micro_batches(
    Device& device, Shape largest, int64_t count, const ModelContext& context) const {
  Carver own;
  Carver common;
  carve(largest, context.coordinate.pp_rank, own, common);
  const auto shared = std::make_shared<const Run::Shared>(
      Run::Shared{device.allocate(common.used_bytes(), ElementType::byte),
                  device.allocate_floats(largest.length * config_.head_width()),
                  device.allocate(device.prepare_attention(attention_shape(config_, largest)),
                                  ElementType::byte)});
  if (device.computes()) {
    std::vector<float> angles = rope_angles(largest.length, config_);
    device.upload(std::span(angles), shared->angles);
  }
  std::vector<std::unique_ptr<MicroBatch>> runs(count);
  for (auto& run : runs)
    run = std::make_unique<Run>(*this, device, largest, context, own.used_bytes(), shared);
  return runs;
}

}  // namespace synclab
