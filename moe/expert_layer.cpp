#include "moe/expert_layer.h"

#include <fmt/core.h>

#include <deque>

#include "model/feed_forward.h"
#include "moe/experts.h"
#include "moe/router.h"

namespace synclab::moe {
namespace {

// Some of a micro-batch's tokens, which travel together.
struct Part {
  std::unique_ptr<Exchange> exchange;
  Experts::Saved saved;
  Range tokens;
  Range routes;
  int64_t ticket = 0;
  std::array<Stamp, 2> computing;  // from and until
};

struct State final : Interface {
  explicit State(const MoeConfig& config) : router(config) {}

  Router router;
  Choices choices;
  Routes routes;
  RouterLosses losses;
  std::deque<Part> parts;
  std::vector<float> d_weights;  // by choice
  std::vector<bool> begun;       // by slot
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
    shared_.emplace(layout, name + ".shared", hidden_,
                    config_.shared_experts * config_.expert_width);
  }

  std::unique_ptr<Interface> make_state() const override {
    auto state = std::make_unique<State>(config_);
    for (int part = 0; part < setup_.parts; ++part) {
      state->parts.push_back(
          {runtime_->make_exchange(part), {runtime_->transport().device(), hidden_}});
    }
    return state;
  }

  void measure(Shape shape, Memory& memory) const override {
    carve(shape, memory);
    if (shared_) shared_->measure(shape, memory);
  }

  void forward(const Pass& pass, Memory memory, const float* x, float* y) const override {
    State& state = static_cast<State&>(*memory.state);
    const Arrays a = carve(pass.shape, memory);
    gate_.forward(pass, x, a.logits);
    route(pass, state, a.logits);
    if (shared_) shared_->forward(pass, memory, x, a.beside);
    experts_.fetch_replicas(pass, *runtime_);

    for (int i = 0; i < setup_.parts; ++i) {
      Part& part = state.parts[i];
      part.tokens = Range{0, pass.shape.tokens()}.part(i, setup_.parts);
      part.routes = state.routes.of_tokens(part.tokens);
      part.ticket =
          part.exchange->dispatch(state.routes.all().subspan(part.routes.begin, part.routes.count),
                                  placement(), rows_of(pass, x, part), part.tokens.begin);
    }
    compute_and_combine(pass, state, y, "forward", [&](Part& part) -> const float* {
      experts_.forward(pass, *runtime_, *part.exchange, part.saved);
      return nullptr;
    });
    if (shared_) add(pass, a.beside, y);
  }

  void backward(const Pass& pass, Memory memory, const float* x, const float* dy,
                float* dx) const override {
    State& state = static_cast<State&>(*memory.state);
    const Arrays a = carve(pass.shape, memory);
    if (shared_) shared_->backward(pass, memory, x, dy, a.beside);

    runtime_->note_routes(index_, pass, state.choices, state.routes);
    state.begun.assign(placement().slots(), false);
    for (Part& part : state.parts)
      part.ticket = part.exchange->dispatch_again(rows_of(pass, dy, part));
    compute_and_combine(pass, state, dx, "backward", [&](Part& part) {
      return experts_.backward(pass, *runtime_, *part.exchange, part.saved, state.begun);
    });
    experts_.release_gradients(pass, *runtime_, state.begun);
    if (shared_) add(pass, a.beside, dx);

    route_backward(pass, state, a.logits);
    gate_.backward(pass, x, a.logits, a.beside);
    add(pass, a.beside, dx);
  }

 private:
  struct Arrays {
    float* logits;  // [tokens, experts], or their gradient
    float* beside;  // [tokens, hidden]: what is added to the experts' sum
  };

  Arrays carve(Shape shape, Memory& memory) const {
    return {memory.scratch.take(shape.tokens() * config_.experts),
            memory.scratch.take(shape.tokens() * hidden_)};
  }

  const Placement& placement() const { return setup_.placements[index_]; }

  static Buffer view(const Pass& pass, const float* array, int64_t count) {
    return {.base = reinterpret_cast<std::byte*>(const_cast<float*>(array)),
            .count = count,
            .kind = pass.device.memory_kind()};
  }

  Buffer rows_of(const Pass& pass, const float* array, const Part& part) const {
    return view(pass, array + part.tokens.begin * hidden_, part.tokens.count * hidden_);
  }

  void add(const Pass& pass, const float* term, float* sum) const {
    pass.launch(kernels::Sum{{{sum, term}, 2}, {{sum}, 1}, pass.shape.tokens() * hidden_});
  }

  // A device without arithmetic has no logits, and its routing is always forced.
  void route(const Pass& pass, State& state, const float* logits) const {
    Router& router = state.router;
    Choices& choices = state.choices;
    const bool computes = pass.device.computes();
    choices.resize(pass.shape.tokens(), config_.top_k);
    if (setup_.forced) runtime_->force(index_, pass, choices);
    state.losses = {kUnknown, kUnknown};
    const Event scored = pass.device.record(Stream::compute);
    runtime_->transport().wait_until([&] { return pass.device.reached(scored); },
                                     [] { return "the router"; });
    if (computes) {
      const std::span<float> on_host = router.begin(pass.shape.tokens());
      pass.device.download(view(pass, logits, std::ssize(on_host)), on_host);
      router.score();
      if (!setup_.forced) router.select(runtime_->bias(index_), choices);
      router.weigh(choices);
      state.losses = router.losses(choices, pass.shape.length);
    }
    state.routes.make(choices, runtime_->me(), placement(), config_.capacity(setup_.tokens),
                      config_.drop);
  }

  // A route that was dropped has no part in the output.
  void route_backward(const Pass& pass, State& state, float* d_logits) const {
    if (!pass.device.computes()) return;
    state.d_weights.assign(state.choices.weights.size(), 0);
    for (const Part& part : state.parts) {
      for (int64_t i = 0; i < part.routes.count; ++i) {
        state.d_weights[state.routes.choice_of(part.routes.begin + i)] =
            part.exchange->returned_values()[i];
      }
    }
    state.router.backward(state.choices, state.d_weights, pass.shape.length, pass.loss_weight);
    const std::span<float> on_host = state.router.logits();
    pass.device.copy(Stream::compute, Buffer::of(on_host),
                     view(pass, d_logits, std::ssize(on_host)));
  }

  // All dispatches are queued. While one part computes, the next comes and the last goes back.
  template <class Compute>
  void compute_and_combine(const Pass& pass, State& state, float* sums, std::string_view name,
                           Compute compute) const {
    Transport& transport = runtime_->transport();
    for (Part& part : state.parts) {
      runtime_->wait(part.ticket, index_, "dispatch");
      part.computing[0] = Stamp(transport);
      const float* values = compute(part);
      part.computing[1] = Stamp(transport);
      part.ticket = part.exchange->combine(rows_of(pass, sums, part), values);
      runtime_->progress();
    }
    runtime_->wait(state.parts.back().ticket, index_, "combine");

    for (const Part& part : state.parts) {
      ExchangeRecord record{.step = pass.place.step,
                            .tokens = part.tokens.count,
                            .compute_s = part.computing[1].time_s(pass.device) -
                                         part.computing[0].time_s(pass.device),
                            .pass = Label(name)};
      // What belongs to the whole micro-batch stands with its first part.
      const bool is_first = &part == &state.parts.front();
      record.dropped = is_first ? state.routes.dropped() : 0;
      if (name == "forward") {
        record.aux_loss = is_first ? state.losses.aux * pass.loss_weight : 0;
        record.z_loss = is_first ? state.losses.z * pass.loss_weight : 0;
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
