// `synclab train`: from options to the trainer.
#include <algorithm>

#include "core/text.h"
#include "core/units.h"
#include "experiments/model_options.h"
#include "experiments/sync_options.h"
#include "moe/expert_layer.h"
#include "train/buckets.h"

namespace synclab {
namespace {

constexpr int64_t kDefaultBatch = 16;
constexpr int64_t kImagesPerWorker = 32;
constexpr int64_t kMostTokensAtOnce = int64_t{1} << 26;

OptimizerOptions read_optimizer(Options& options, const ModelChoice& model) {
  const bool adamw = options.choice("optimizer") == "adamw";
  options.default_to("lr", to_text(adamw ? model.adamw_learning_rate : 0.05));
  options.default_to("weight-decay", adamw ? "0.01" : "0");
  return {.kind = adamw ? OptimizerKind::adamw : OptimizerKind::sgd,
          .learning_rate = options.number("lr"),
          .weight_decay = options.number("weight-decay"),
          .clip = options.number("clip")};
}

int64_t read_bucket_bytes(Options& options, const ParameterLayout& layout) {
  options.default_to("bucket", std::to_string(default_bucket_bytes(layout)));
  if (lower(options.text("bucket")) != "tensor") return options.size("bucket", 1);
  options.resolve("bucket", "tensor");
  return 0;
}

bool keeps_in_step(Options& options, const ps::Options& ps) {
  return ps.consistency.kind == ps::Consistency::Kind::bsp && !ps.priority &&
         options.integer("local-steps", 1, 1'000'000'000) == 1;
}

class Training final : public Experiment {
 public:
  Training(Options& options, const Backends& backends, int ranks)
      : sync_(read_sync_options(options, backends, ranks)),
        chosen_(
            read_model(options, sync_.settings.workers, keeps_in_step(options, sync_.settings.ps))),
        model_(*chosen_.model) {
    if (sync_.chosen.size() != 1) {
      refuse(
          "--sync: train takes one backend; run it once for each, and compare with `synclab show`");
    }
    options.default_to(
        "batch", std::to_string(chosen_.is_table ? kImagesPerWorker * workers()
                                                 : std::max<int64_t>(kDefaultBatch, workers())));
    train_ = {.steps = options.integer("steps", 1, 1'000'000'000),
              .batch = {options.integer("batch", 1, 1 << 24), options.integer("seq", 1, 1 << 20)},
              .micro_batches = options.integer("micro-batches", 1, 1 << 16),
              .bucket_bytes = read_bucket_bytes(options, model_.layout()),
              .local_steps = options.integer("local-steps", 1, 1'000'000'000),
              .weights = chosen_.weights ? chosen_.weights : seeded_weights(sync_.seed),
              .optimizer = read_optimizer(options, chosen_),
              .lateness = sync_.lateness};
    if (const int64_t tokens = train_.largest_micro_batch(workers()).tokens();
        tokens > kMostTokensAtOnce) {
      refuse("a worker would hold {} tokens at once, above the limit of {}; {}",
             format_count(tokens), format_count(kMostTokensAtOnce), memory_advice());
    }
    if (members() > 1) use_nonblocking_mpi(options);
    const std::string path = options.text("data");
    data_ = path.empty() ? generate_data(chosen_.vocabulary, sync_.seed, train_.batch.length)
                         : read_text_data(path, sync_.seed, train_.batch.length);
  }

  const SyncOptions& sync() const override { return sync_; }

  std::span<const ExchangeKind> exchanges() const override {
    return chosen_.experts ? std::span(&chosen_.experts->exchange, 1) : std::span<ExchangeKind>();
  }

  void lay_out(const std::vector<int>& nodes) override {
    if (!chosen_.experts) return;
    auto& [exchange, setup] = *chosen_.experts;
    setup.seed = sync_.seed;
    setup.tokens = train_.largest_micro_batch(workers()).tokens();
    // Integer sums are for gradients.
    const bool is_narrow = sync_.settings.wire == ElementType::bf16;
    setup.find_paths(exchange.algorithm, is_narrow ? ElementType::bf16 : ElementType::f32, nodes);
  }

  bool has_arithmetic() const override { return !chosen_.is_table; }

  int64_t memory_bytes(int rank) const override {
    const SyncSettings& settings = sync_.settings;
    const int worker = settings.workers.index_of(rank);
    const int64_t count = held_count(worker);
    const bool works = worker >= 0;
    const int64_t wire_bytes = element_bytes(settings.wire);
    const bool converts = settings.wire != ElementType::f32;
    const bool is_local = train_.local_steps > 1;

    int64_t optimised = works ? count : 0;
    int64_t bytes = 0;
    if (sync_.chosen[0].has_servers()) {
      const int64_t shard = served_count(rank);
      const ps::Consistency& consistency = settings.ps.consistency;
      if (!is_local) optimised = shard;
      if (!works || converts || consistency.kind != ps::Consistency::Kind::bsp) {
        bytes += shard * (kFloatBytes + (consistency.staleness + 1) * wire_bytes);
      }
    }
    if (!chosen_.is_table) bytes += train_.optimizer.state_floats(optimised) * kFloatBytes;
    if (!works) return bytes;
    if (chosen_.experts) bytes += chosen_.experts->setup.memory_bytes(worker);
    return bytes + count * ((is_local ? 3 : 2) * kFloatBytes + (converts ? wire_bytes : 0)) +
           model_.activation_bytes(train_.largest_micro_batch(workers()));
  }

  std::string memory_advice() const override {
    return "lower --batch, --seq or --layers, raise --micro-batches, or use --optimizer sgd";
  }

  Attributes facts() const override {
    return {{"data", chosen_.is_table ? "none" : data_->description()}};
  }

  std::vector<std::string> warnings() const override {
    std::vector<std::string> warnings = sync_.warnings;
    if (train_.batch.sequences < workers()) {
      warnings.push_back(fmt::format("--batch {} is over all {} workers, so some have no samples",
                                     train_.batch.sequences, workers()));
    }
    return warnings;
  }

  void run(const Rank& rank) const override {
    if (!chosen_.experts) return run(rank, model_, nullptr);
    const ExchangeKind& exchange = chosen_.experts->exchange;
    const moe::Setup& setup = chosen_.experts->setup;
    moe::Runtime runtime(rank.transport, rank.recorder, setup, [&](const Group& group) {
      const LibrarySite site{rank.transport, rank.mpi, group, setup.paths[0]->shape().row_bytes(),
                             MpiCall::nonblocking};
      return exchange.is_library() ? exchange.make_library(site) : nullptr;
    });
    run(rank, *moe::make_transformer(setup, &runtime), &runtime);
    if (exchange.is_library()) rank.recorder.set("/", {{"traffic_counted", int64_t{0}}});
  }

 private:
  int workers() const { return sync_.settings.workers.size(); }
  int members() const { return chosen_.experts ? chosen_.experts->setup.members() : 1; }

  void run(const Rank& rank, const Model& model, ModelParallelism* parallelism) const {
    const auto after_step = [&](int64_t done) {
      rank.progress.update("step", done, train_.steps,
                           static_cast<double>(done) / static_cast<double>(train_.steps));
    };
    train(rank.transport, rank.recorder, model, *data_, sync_.bind(sync_.chosen[0], rank), train_,
          after_step, parallelism);
  }

  // Ranks may start the collectives of tokens and of two gradients in different orders.
  void use_nonblocking_mpi(Options& options) {
    if (options.given("mpi-call") && sync_.settings.mpi_call == MpiCall::blocking) {
      refuse("--mpi-call blocking could deadlock with --expert-parallel; leave it out");
    }
    sync_.settings.mpi_call = MpiCall::nonblocking;
    options.resolve("mpi-call", "nonblocking");
  }

  int64_t held_count(int worker) const {
    int64_t count = 0;
    for (const Tensor& tensor : model_.layout().tensors()) {
      if (tensor.holder == kEveryWorker || tensor.holder == worker % members())
        count += tensor.range.count;
    }
    return count;
  }

  // At most, unless tensors are kept whole.
  int64_t served_count(int rank) const {
    const ps::Placement& placement = sync_.settings.ps.placement;
    if (!placement.servers.contains(rank)) return 0;
    const bool is_spare = !placement.workers.contains(rank);
    const int among = is_spare
                          ? placement.servers.size() -
                                (placement.servers.contains(placement.workers[0]) ? workers() : 0)
                          : placement.servers.size();
    return ceil_div(model_.layout().count(), among);
  }

  SyncOptions sync_;
  ModelChoice chosen_;
  const Model& model_;
  TrainOptions train_;
  std::unique_ptr<Dataset> data_;
};

}  // namespace

std::unique_ptr<Experiment> make_training(Options& options, const Backends& backends, int ranks) {
  return std::make_unique<Training>(options, backends, ranks);
}

}  // namespace synclab
