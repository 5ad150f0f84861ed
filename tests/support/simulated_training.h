// Trains a small transformer on simulated ranks, through the real trainer and into a real file.
#pragma once

#include "model/transformer.h"
#include "moe/layer/expert_layer.h"
#include "record/summary/summary.h"
#include "runtime/exchanges.h"
#include "tests/support/ranks.h"
#include "tests/support/syncs.h"
#include "tests/support/values.h"
#include "train/trainer.h"

namespace synclab::testing {

inline const ExchangeKind& exchange_named(std::string_view name) {
  return *std::ranges::find(standard_exchanges(), name, &ExchangeKind::name);
}

struct SimulatedExperts {
  moe::MoeConfig config{.experts = 6,
                        .top_k = 2,
                        .expert_width = 9,
                        .shared_experts = 1,
                        .aux_loss = 0.1,
                        .z_loss = 0.01};
  std::string exchange = "direct";
  int ep_size = 1;
  int parts = 1;
  std::vector<int> slots;  // or one for each expert, in order
  std::shared_ptr<const moe::Routing> forced;
};

struct SimulatedTraining {
  SyncCase sync{"ring"};
  SimulationOptions ranks;  // the workers; dedicated servers come on top
  TransformerConfig model{
      .vocabulary = 31, .hidden = 24, .layers = 2, .heads = 2, .feed_forward = 37};
  TrainOptions train{.steps = 10,
                     .batch = {10, 7},
                     .weights = seeded_weights(3),
                     .optimizer = {.kind = OptimizerKind::sgd, .learning_rate = 0.3}};
  int64_t bucket_bytes = 6000;
  int64_t chunk_bytes = 1000;
  int zero = 0;
  std::function<void(const SimulationOptions&, const RankBody&)> on_ranks = on_simulated_ranks;
  std::optional<SimulatedExperts> experts;

  Summary run(const std::filesystem::path& path) const {
    SimulationOptions all = ranks;
    all.ranks += sync.extra_ranks();
    const Transformer transformer(model);
    const auto data = generate_data(model.vocabulary, 3, train.batch.length);
    Collector collector(path, true, "train", "simulated", all.ranks);
    on_ranks(all, [&](Transport& t) {
      Recorder recorder(t, t.rank() == 0 ? &collector : nullptr);
      const SyncChoice backend = sync.bind(t, chunk_bytes);
      experts ? train_experts(t, recorder, *data, backend)
              : train_model(t, recorder, transformer, *data, backend, nullptr);
      recorder.finish();
    });
    collector.close("complete");
    return summarise(path);
  }

  SimulatedTraining in_bf16() const {
    SimulatedTraining same = *this;
    same.model.precision = ElementType::bf16;
    return same;
  }

  TrainSummary run() const { return *run(ScratchFolder().path() / "run.h5").train; }

  DeviceMesh mesh(const Group& workers) const {
    return {workers, model.tp_size, model.pp_size, experts ? experts->ep_size : 1};
  }

  void train_model(Transport& t, Recorder& recorder, const Model& made, const Dataset& data,
                   const SyncChoice& backend, ModelParallelism* runtime) const {
    const ParameterGroups parameter_groups(made.layout(), mesh(backend.workers), bucket_bytes,
                                           zero);
    PlanCache plans(PlanCache::For::one_rank);
    synclab::train(t, recorder,
                   {made, data, parameter_groups, train, backend,
                    backend.name == "nccl" ? nccl_sums(t)
                                           : tensor_sums(t, plans, {.chunk_bytes = chunk_bytes}),
                    runtime});
  }

  void train_experts(Transport& t, Recorder& recorder, const Dataset& data,
                     const SyncChoice& backend) const {
    const auto& [config, exchange, ep_size, parts, slots, forced] = *experts;
    const ExchangeKind& kind = exchange_named(exchange);
    moe::Setup setup{.config = config,
                     .transformer = model,
                     .workers = mesh(backend.workers).by_dp_rank(),
                     .forced = forced,
                     .exchange = exchange,
                     .parts = parts,
                     .tokens = train.largest_micro_batch(mesh(backend.workers).dp_size()).tokens()};
    setup.placements.assign(model.layers - config.dense_layers,
                            slots.empty() ? moe::Placement(config.experts, ep_size)
                                          : moe::Placement(slots, config.experts, ep_size));
    setup.make_plans(kind.algorithm, sync.wire, t.nodes());
    moe::Runtime runtime(t, recorder, setup, [&](const Group& group) {
      return kind.is_library() ? kind.make_library({t, nullptr, group, 0, {}}) : nullptr;
    });
    train_model(t, recorder, *moe::make_transformer(setup, &runtime), data, backend, &runtime);
  }
};

// Within `tolerance`, relative, and with the same bits on all workers.
inline void expect_same_training(const TrainSummary& actual, const TrainSummary& expected,
                                 int workers, double tolerance = 1e-4) {
  ASSERT_EQ(actual.loss.size(), expected.loss.size());
  for (size_t step = 0; step < expected.loss.size(); ++step) {
    EXPECT_NEAR(actual.loss[step] / expected.loss[step], 1, tolerance) << "step " << step;
    EXPECT_NEAR(actual.grad_norm[step] / expected.grad_norm[step], 1, tolerance) << "step " << step;
  }
  ASSERT_FALSE(actual.checksums.empty());
  EXPECT_EQ(actual.checksums, std::vector(workers, actual.checksums[0]));
}

}  // namespace synclab::testing
