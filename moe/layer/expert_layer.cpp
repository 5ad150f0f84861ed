#include "moe/layer/expert_layer.h"

#include <fmt/core.h>

#include <deque>

#include "model/layers/feed_forward.h"
#include "moe/layer/experts.h"
#include "moe/routing/router.h"

namespace synclab::moe {
namespace {

// Some of a micro-batch's tokens, which travel together.
struct Part {
  std::unique_ptr<Exchange> exchange;
  Experts::Saved saved;
  Range tokens;
  int64_t ticket = 0;
  std::array<Stamp, 2> computing;  // from and until
};

struct State final : Interface {
  std::deque<Part> parts;
  Runtime::Routed routed;
  Allocation losses;        // a RouterLosses, on the host
  std::vector<bool> begun;  // by slot
};

class ExpertLayer final : public Block {
 public:
  // Backward releases the tensors from the last to the first, so the gate's come first.
  ExpertLayer(ParameterLayout& layout, const std::string& name, const Setup& setup, int index,
              Runtime* runtime)
      : setup_(setup),
        config_(setup.config),
        hidden_(setup.transformer.hidden),
        index_(index),
        runtime_(runtime),
        gate_(layout, name + ".router", hidden_, config_.experts),
        experts_(layout, name + ".experts", setup, index) {
    if (config_.shared_experts == 0) return;
    shared_.emplace(layout, name + ".shared", config_.shared_experts * setup.expert_width(),
                    setup.transformer);
  }

  std::unique_ptr<Interface> make_state() const override {
    auto state = std::make_unique<State>();
    state->losses = runtime_->transport().device().allocate_pinned(sizeof(RouterLosses));
    *state->losses.as<RouterLosses>() = {kUnknown, kUnknown};  // as they stay without arithmetic
    for (int part = 0; part < setup_.parts && runtime_->sends_tokens(); ++part) {
      state->parts.push_back({runtime_->make_exchange(part)});
    }
    return state;
  }

  // Every tensor-parallel rank has the whole router.
  double flops_per_token(int64_t length) const override {
    return gate_.flops_per_token() / setup_.transformer.tp_size +
           6.0 * config_.top_k * static_cast<double>(setup_.expert_floats()) +
           (shared_ ? shared_->flops_per_token(length) : 0);
  }

  void measure(Shape shape, Memory& memory) const override {
    carve(shape, memory);
    if (shared_) shared_->measure(shape, memory);
  }

  void forward(const Pass& pass, Memory memory, View x, View y) const override {
    State& state = static_cast<State&>(*memory.state);
    const Arrays a = carve(pass.shape, memory);
    gate_.forward(pass, x, a.router.logits());
    route(pass, state, a.router);
    if (shared_) shared_->forward(pass, memory, x, a.beside);
    experts_.fetch_replicas(pass, *runtime_);
    runtime_->run_or_reuse([&] { forward_experts(pass, state, x, y); });
    if (shared_) add(pass, a.beside, y);
  }

  void backward(const Pass& pass, Memory memory, View x, View dy, View dx) const override {
    State& state = static_cast<State&>(*memory.state);
    const Arrays a = carve(pass.shape, memory);
    if (shared_) shared_->backward(pass, memory, x, dy, a.beside);

    state.begun.assign(placement().slots(), !runtime_->sends_tokens());
    runtime_->run_or_reuse([&] { backward_experts(pass, state, a.router, dy, dx); });
    experts_.release_gradients(pass, *runtime_, state.begun);
    if (shared_) add(pass, a.beside, dx);

    const View d_logits = a.router.backward(pass);
    gate_.backward_input(pass, d_logits, dx, true);
    gate_.backward_weight(pass, x, d_logits);
    gate_.release_gradients(pass);
  }

 private:
  struct Arrays {
    Router router;
    View beside;  // [tokens, hidden]: what is added to the experts' sum
  };

  Arrays carve(Shape shape, Memory& memory) const {
    return {{config_, shape, memory},
            memory.scratch.take(shared_ ? shape.tokens() * hidden_ : 0, memory.precision)};
  }

  const Placement& placement() const { return setup_.placements[index_]; }

  Buffer rows_of(const Pass& pass, View array, const Part& part) const {
    return (array + part.tokens.begin * hidden_)
        .buffer(part.tokens.count * hidden_, pass.device.memory_kind());
  }

  void add(const Pass& pass, View term, View sum) const {
    pass.add({sum, term}, sum, pass.shape.tokens() * hidden_);
  }

  // A device without arithmetic has no logits, and its routing is always forced.
  void route(const Pass& pass, State& state, const Router& router) const {
    const Choices* forced = setup_.forced ? &runtime_->force(index_, pass) : nullptr;
    router.forward(pass, runtime_->bias(index_),
                   forced != nullptr ? forced->experts : std::span<const int32_t>(), state.losses);
    if (!runtime_->sends_tokens()) return;
    Routes& routes = runtime_->routes();
    if (pass.device.computes() || forced == nullptr) {
      routes.take(router.chosen(), router.weights(), pass.shape.tokens(), config_.top_k);
    } else {
      routes.take(*forced);
    }
    routes.make(runtime_->me(), placement(), config_.capacity(setup_.tokens), config_.drop);
  }

  void forward_experts(const Pass& pass, State& state, View x, View y) const {
    for (int i = 0; i < setup_.parts; ++i) {
      Part& part = state.parts[i];
      part.tokens = Range{0, pass.shape.tokens()}.part(i, setup_.parts);
      part.ticket = part.exchange->dispatch(runtime_->routes().of_tokens(part.tokens),
                                            rows_of(pass, x, part), part.tokens.begin);
    }
    compute_and_combine(
        state, [&](Part& part) { experts_.forward(pass, *runtime_, *part.exchange, part.saved); },
        [&](Part& part) { return part.exchange->combine(rows_of(pass, y, part)); });
    state.routed = runtime_->read_routes(index_, pass);
    note_exchanges(pass, state, pass.is_recomputing ? "recompute" : "forward");
  }

  void backward_experts(const Pass& pass, State& state, const Router& router, View dy,
                        View dx) const {
    runtime_->note_routes(index_, state.routed);
    for (Part& part : state.parts)
      part.ticket = part.exchange->dispatch_again(rows_of(pass, dy, part));
    const float* d_weights = nullptr;  // by the part's arrivals
    compute_and_combine(
        state,
        [&](Part& part) {
          d_weights = experts_.backward(pass, *runtime_, *part.exchange, part.saved, state.begun);
        },
        [&](Part& part) {
          return part.exchange->combine(rows_of(pass, dx, part), d_weights,
                                        router.d_weights() + part.tokens.begin * config_.top_k);
        });
    note_exchanges(pass, state, "backward");
  }

  // All dispatches are queued. While one part computes, the next comes and the last goes back.
  template <class Compute, class Combine>
  void compute_and_combine(State& state, Compute compute, Combine combine) const {
    Transport& transport = runtime_->transport();
    for (Part& part : state.parts) {
      runtime_->wait(part.ticket, index_, "dispatch");
      part.computing[0] = Stamp(transport);
      part.exchange->decode_rows();
      compute(part);
      part.computing[1] = Stamp(transport);
      part.ticket = combine(part);
      runtime_->progress();
    }
    runtime_->wait(state.parts.back().ticket, index_, "combine");
  }

  void note_exchanges(const Pass& pass, const State& state, std::string_view name) const {
    for (const Part& part : state.parts) {
      ExchangeRecord record{.step = pass.place.step,
                            .tokens = part.tokens.count,
                            .compute_s = part.computing[1].time_s(pass.device) -
                                         part.computing[0].time_s(pass.device),
                            .pass = Label(name)};
      // What belongs to the whole micro-batch stands with its first part.
      const bool is_first = &part == &state.parts.front();
      record.dropped = is_first ? state.routed.dropped : 0;
      if (name == "forward") {
        const RouterLosses& losses = *state.losses.as<RouterLosses>();
        record.aux_loss = is_first ? losses.aux * pass.loss_weight : 0;
        record.z_loss = is_first ? losses.z * pass.loss_weight : 0;
      }
      runtime_->note_exchange(index_, *part.exchange, record);
    }
  }

  const Setup& setup_;
  const MoeConfig& config_;
  int64_t hidden_;
  int index_;  // among the layers with experts
  Runtime* runtime_;
  Linear gate_;
  Experts experts_;
  std::optional<FeedForward> shared_;
};

}  // namespace

std::unique_ptr<Transformer> make_transformer(const Setup& setup, Runtime* runtime) {
  const auto make_block = [&](ParameterLayout& layout, int layer) -> std::unique_ptr<Block> {
    if (layer < setup.config.dense_layers) return nullptr;
    return std::make_unique<ExpertLayer>(layout, fmt::format("layers.{}.feed_forward", layer),
                                         setup, layer - setup.config.dense_layers, runtime);
  };
  return std::make_unique<Transformer>(setup.transformer, make_block);
}

}  // namespace synclab::moe
