// What one rank's expert layers share: the way to the others, the routers' biases, and the records.
#pragma once

#include <functional>
#include <optional>

#include "comm/control.h"
#include "model/layers/layers.h"
#include "moe/dispatch/growing_buffer.h"
#include "moe/layer/first_group.h"
#include "moe/layer/recording.h"
#include "moe/layer/replicas.h"
#include "sync/stopwatch.h"
#include "train/parallel/model_parallelism.h"

namespace synclab::moe {

class Runtime final : public ModelParallelism {
 public:
  // For the group of the calling rank, which may be empty. Collective.
  using MakeLibrary = std::function<std::unique_ptr<AllToAll>(const Group&)>;

  // Collective. Only a worker may run a model on it.
  Runtime(Transport& transport, Recorder& recorder, const Setup& setup,
          const MakeLibrary& make_library = {});

  // Takes the short cut of first_group.h. In a simulation, before the model is made.
  void reuse_first_group();

  void end_backward() override;
  Stopwatch& exposed() override { return exposed_; }
  void record(int64_t step) override;
  void forget() override;
  std::vector<float> state() override;  // the biases
  void restore(std::span<const float> state) override;

  // For the layers, which `index` counts among those with experts.

  Transport& transport() const { return transport_; }
  int me() const { return pipeline_->me(); }
  ReplicaRoom& replicas() { return replicas_; }
  Buffer scratch(int64_t bytes) {
    return scratch_.take(transport_.device(), bytes, ElementType::byte);
  }
  std::span<const float> bias(int index) const { return layers_[index].bias; }
  std::unique_ptr<Exchange> make_exchange(int part);

  // False on a rank that reuses the first group's times, and so has no routes and no exchanges.
  bool sends_tokens() const { return !first_group_ || first_group_->has_me(); }

  // `work` takes a layer's tokens to their experts and back, and notes its exchanges.
  void run_or_reuse(const std::function<void()>& work);

  // A layer has no more use for these once its tokens are dispatched, so all share them.
  const Choices& force(int index, const Pass& pass);
  Routes& routes() { return *routes_; }

  // What the host learns of them: counts, and only if asked for, the routes.
  struct Routed {
    std::vector<ExpertLoad> loads;
    int64_t dropped = 0;
    std::vector<RouteRecord> records;
  };
  Routed read_routes(int index, const Pass& pass) const;

  // In backward, since a backend may run the next step's forward pass before this step is recorded.
  void note_routes(int index, const Routed& routed);
  void note_exchange(int index, const Exchange& exchange, ExchangeRecord record);

  // The time that these hold up the compute stream is exposed time.
  void progress();
  void wait(int64_t ticket, int index, const char* operation);

 private:
  struct Layer {
    std::vector<float> bias;
    std::vector<ExpertLoad> loads;         // of this step
    std::array<ExchangeRecord, 3> latest;  // forward, backward and recompute
  };

  const ExchangePlan& paths() const { return *setup_.plans[group_index_]; }

  Transport& transport_;
  Recorder& recorder_;
  const Setup& setup_;
  int group_index_;  // -1 on a rank that is no worker
  Group group_;
  std::vector<std::vector<Buffer>> arrays_;  // by part
  int64_t buffer_bytes_ = 0;
  std::optional<DispatchPipeline> pipeline_;
  Choices forced_;
  std::optional<Routes> routes_;
  ReplicaRoom replicas_;
  GrowingBuffer scratch_;
  Control control_;
  Stopwatch exposed_;

  std::vector<Layer> layers_;
  int64_t patterns_ = 1;  // of a forced routing
  int64_t patterns_a_step_ = 1;
  int64_t exchanges_ = 0;
  std::vector<ExchangeRecord> exchange_records_;
  std::vector<RouteRecord> route_records_;
  std::optional<FirstGroup> first_group_;
};

}  // namespace synclab::moe
