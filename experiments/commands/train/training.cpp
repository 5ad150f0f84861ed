// `synclab train`: from options to the trainer.
#include <algorithm>

#include "core/text.h"
#include "core/units.h"
#include "experiments/commands/train/training.h"
#include "experiments/hugging_face/weights.h"
#include "experiments/options/coarse_flows.h"
#include "experiments/options/parallel_options.h"
#include "experiments/options/sending_less.h"
#include "model/layers/attention.h"
#include "moe/layer/expert_layer.h"
#include "runtime/hardware/rank_hardware.h"
#include "train/parallel/parameter_groups.h"
#include "train/trainer.h"

namespace synclab {
namespace {

constexpr int64_t kDefaultBatch = 16;
constexpr int64_t kImagesPerWorker = 32;
constexpr int64_t kMostTokensAtOnce = int64_t{1} << 26;

// Where times are reused, a bucket has no more chunks than this.
constexpr int64_t kFewChunks = 16;

constexpr double kManyMessages = 1e6;  // in a step, which then takes seconds

OptimizerOptions read_optimizer(Options& options, const ModelChoice& model) {
  const bool adamw = options.choice("optimizer") == "adamw";
  options.default_to("lr", to_text(adamw ? model.adamw_learning_rate : 0.05));
  options.default_to("weight-decay", adamw ? "0.01" : "0");
  return {.kind = adamw ? OptimizerKind::adamw : OptimizerKind::sgd,
          .learning_rate = options.number("lr"),
          .weight_decay = options.number("weight-decay"),
          .clip = options.number("clip")};
}

int64_t read_bucket_bytes(Options& options, const ModelChoice& model) {
  options.default_to("bucket", model.recording
                                   ? "tensor"
                                   : std::to_string(default_bucket_bytes(model.model->layout())));
  if (keyword(options.text("bucket")) != "tensor") return options.size("bucket", 1);
  options.resolve("bucket", "tensor");
  return 0;
}

ModelChoice read_cut_model(Options& options, SyncOptions& sync) {
  const DeviceMesh mesh = read_mesh(options, sync);
  return read_model(options, mesh, sync.keeps_in_step());
}

class Training final : public Experiment {
 public:
  Training(Options& options, const Backends& backends, int ranks)
      : asked_(options),
        ranks_(ranks),
        sync_(read_sync_options(options, backends, ranks)),
        chosen_(read_cut_model(options, sync_)),
        model_(*chosen_.model),
        mesh_(chosen_.mesh) {
    if (sync_.chosen.size() != 1) {
      refuse(
          "--sync: train takes one backend; run it once for each, and compare with `synclab show`");
    }
    const int replicas = mesh_.dp_size();
    const bool has_backups = sync_.settings.ps.policy().backup_workers > 0;
    const int64_t batch = has_backups ? round_up(kDefaultBatch, replicas)
                                      : std::max<int64_t>(kDefaultBatch, replicas);
    options.default_to("batch",
                       std::to_string(chosen_.is_table ? kImagesPerWorker * replicas : batch));
    if (chosen_.recording) {
      follow_recording(options, *chosen_.recording, sync_);
      sync_ = read_sync_options(options, backends, ranks);  // with the table's format
    }
    train_ = {.steps = options.integer("steps", 1, 1'000'000'000),
              .batch = {options.integer("batch", 1, 1 << 24), options.integer("seq", 1, 1 << 20)},
              .micro_batches = options.integer("micro-batches", 1, 1 << 16),
              .local_steps = sync_.local_steps,
              .weights = chosen_.weights ? chosen_.weights : seeded_weights(sync_.seed),
              .optimizer = read_optimizer(options, chosen_),
              .lateness = sync_.lateness,
              .shares = read_batch_shares(options, mesh_, sync_),
              .diloco = read_diloco(options, sync_),
              .eval_every = options.integer("eval-every", 0, 1'000'000'000),
              .eval_batches = options.integer("eval-batches", 1, 1 << 20)};
    if (has_backups && train_.batch.sequences % replicas != 0) {
      refuse("backup workers stand in for each other, on equal shares; give a --batch such as {}",
             round_up(train_.batch.sequences, replicas));
    }
    if (chosen_.recording) {
      train_.recorded_update_s = chosen_.recording->update_s;
      options.resolve("optimizer", "recorded");
    }
    if (const int64_t tokens = train_.largest_micro_batch(replicas).tokens();
        tokens > kMostTokensAtOnce) {
      refuse("a worker would hold {} tokens at once, above the limit of {}; {}",
             format_count(tokens), format_count(kMostTokensAtOnce), memory_advice());
    }
    parameter_groups_.emplace(model_.layout(), mesh_, read_bucket_bytes(options, chosen_),
                              read_zero(options, sync_));
    check_sending_less(options, sync_, mesh_, parameter_groups_->groups()[0].zero);
    if (mesh_.cuts_model() || train_.diloco.delay > 0) use_nonblocking_mpi(options);
    read_reuse(options);
    progress_thread_ = options.choice("progress-thread");
    may_be_coarse_ = read_coarse_flows(options, sync_, train_.optimizer.clips());
    const std::string path = options.text("data");
    data_ = path.empty() ? generate_data(chosen_.vocabulary, sync_.seed, train_.batch.length)
                         : read_data(path, chosen_.vocabulary, sync_.seed, train_.batch.length);
    if (chosen_.is_table && sync_.settings.compression.powersgd_rank > 0)
      refuse(
          "PowerSGD needs the shapes of the matrices, and a table of layers has only their sizes; "
          "use topk, or a transformer");
    if (train_.eval_every > 0 && !has_arithmetic())
      refuse("--eval-every: this model has only costs, and no loss; leave it out");
    if (train_.eval_every > 0) data_->hold_out();
    train_.checkpoints = read_checkpoint_options(options, train_, chosen_, *data_, sync_);
    last_ = find_checkpoint(train_.checkpoints, train_.steps);
    saved_to_ = options.text("save");
    if (saved_to_.empty()) return;
    if (!has_arithmetic())
      refuse("--save: this model has only costs, and no weights; leave it out");
    overwrites_ = options.flag("overwrite");
    hugging_face::require_savable(saved_to_, chosen_.description, overwrites_ || last_ != nullptr);
  }

  const SyncOptions& sync() const override { return sync_; }

  std::span<const ExchangeKind> exchanges() const override {
    return chosen_.experts ? std::span(&chosen_.experts->exchange, 1) : std::span<ExchangeKind>();
  }

  void lay_out(const std::vector<int>& nodes) override {
    nodes_ = nodes;
    if (!chosen_.experts) return;
    auto& [exchange, setup] = *chosen_.experts;
    setup.seed = sync_.seed;
    setup.tokens = train_.largest_micro_batch(mesh_.dp_size()).tokens();
    setup.make_plans(exchange.algorithm, sync_.settings.wire, nodes);
  }

  void assume_gpus() override { on_gpus_ = true; }

  void simulate_on(const Topology& topology) override {
    if (reuses_groups_) require_like_groups(chosen_, train_, sync_, topology);
    reuse_is_safe_ = reuse_is_safe(chosen_, *parameter_groups_, train_, sync_, topology);
    if (is_large_) train_.reuses_times = reuse_is_safe_;
    coarse_is_safe_ = coarse_is_safe(chosen_, *parameter_groups_, sync_, topology);
    has_many_messages_ = may_be_coarse_ && messages() > kManyMessages;
    if (has_many_messages_) sync_.settings.coarse_flows = coarse_is_safe_;
  }

  int64_t simulation_bytes() const override {
    return simulator_bytes(sync_, ranks_, messages()) + experts_simulation_bytes();
  }

  // A tensor's kernels cost about as much as a message.
  double simulation_work() const override {
    constexpr double kLeftByReuse = 0.125;
    const auto kernels = static_cast<double>(std::ssize(model_.layout().tensors()) *
                                             mesh_.dp_size() * mesh_.tp_size) /
                         mesh_.ep_size;
    return messages() + (repeated_work() * (train_.reuses_times ? kLeftByReuse : 1)) +
           kernels * static_cast<double>(train_.micro_batches);
  }

  bool has_arithmetic() const override { return chosen_.has_arithmetic(); }

  int64_t memory_bytes(int rank) const override { return memory_of(rank).total(); }

  std::string memory_advice() const override {
    return "lower --batch, --seq or --layers, raise --micro-batches, or use --optimizer sgd";
  }

  std::vector<std::string> ways_to_fit(const Fits& fits) const override {
    return find_ways_to_fit(mesh_, train_, [&](const Changes& changes) {
      Options options = asked_;
      for (const auto& [name, value] : changes) options.give(name, value, "--" + name);
      Training changed(options, sync_.known, ranks_);
      changed.on_gpus_ = on_gpus_;
      changed.lay_out(nodes_);
      return fits(changed);
    });
  }

  double repeated_work() const override {
    if (chosen_.is_table || !mesh_.cuts_model()) return 0;
    const int64_t layers = model_.layout().tensors().back().layer;
    const int64_t tokens = train_.largest_micro_batch(mesh_.dp_size()).tokens();
    const int64_t a_layer =
        16 * mesh_.tp_size + (chosen_.experts ? 4 * mesh_.ep_size + tokens / 16 : 0);
    return static_cast<double>(layers * train_.micro_batches * a_layer) * mesh_.dp_size() *
           mesh_.tp_size;
  }

  Attributes facts() const override {
    return {{"data", chosen_.is_table ? "none" : data_->description()},
            {"weights", chosen_.weights ? "read from --model" : "drawn from --seed"}};
  }

  std::vector<std::string> warnings() const override {
    std::vector<std::string> warnings = sync_.warnings;
    std::ranges::copy(chosen_.description.notes, std::back_inserter(warnings));
    if (train_.batch.sequences < mesh_.dp_size()) {
      warnings.push_back(fmt::format("--batch {} is over all {} {}, so some have no samples",
                                     train_.batch.sequences, mesh_.dp_size(),
                                     mesh_.tp_size * mesh_.pp_size > 1 ? "replicas" : "workers"));
    }
    // A delayed sync of the first fragment begins only in the second round.
    if (const int64_t least = train_.local_steps * (train_.diloco.delay > 0 ? 2 : 1);
        train_.steps < least) {
      warnings.push_back(fmt::format(
          "the pace and the bytes lack some or all syncs of --local-steps; run at least {} steps",
          least));
    }
    if (sync_.settings.compression.top_k && sync_.settings.wire != ElementType::f32 &&
        mesh_.replicas_in_step() == (mesh_.islands > 0 ? 1 : mesh_.dp_size()))
      warnings.emplace_back("top-k sends its values in fp32, whatever --wire says");
    if (chosen_.recording) {
      if (const auto scaling = warn_of_scaling(*chosen_.recording, train_, mesh_.dp_size()))
        warnings.push_back(*scaling);
    }
    if (!sync_.settings.ps.is_synchronous() && train_.eval_every > 0) {
      warnings.emplace_back(
          "each held-out loss waits for the slowest worker, and that wait is in the times; take "
          "the pace from a run without --eval-every");
    }
    if (train_.reuses_times && !reuse_is_safe_) {
      warnings.emplace_back(
          "in this run, reused times can be far off, and so can the verdict; check it with "
          "--reuse-times off");
    } else if (is_large_) {
      warnings.emplace_back(
          reuse_is_safe_
              ? "this run is large, so blocks of a kind reuse one time; see --reuse-times"
              : "this run is large, and can take minutes and gigabytes; --reuse-times on "
                "is quicker, but can be far off here");
    }
    if (sync_.settings.coarse_flows && !coarse_is_safe_) {
      warnings.emplace_back(
          "in this run, coarse flows can be far off; check it with --coarse-flows off");
    } else if (has_many_messages_) {
      warnings.emplace_back(
          coarse_is_safe_ ? "this run is large, so each bucket is one flow; see --coarse-flows"
                          : "this run has many messages, and can take minutes and gigabytes; "
                            "--coarse-flows on is quicker, but can be far off here");
    }
    if (chosen_.weights && data_->is_text()) {
      warnings.emplace_back(
          "--data is read a byte a token, not with the model's tokenizer; see synclab-tokenize");
    }
    return warnings;
  }

  bool is_finished(int rank, int ranks) const override {
    if (!last_ || last_->is_whole(rank, ranks)) return last_ != nullptr;
    if (!saved_to_.empty())
      hugging_face::require_savable(saved_to_, chosen_.description, overwrites_);
    return false;
  }

  // The earlier run may have been killed as it saved the model.
  void tidy_up() const override {
    if (overwrites_ || !hugging_face::holds_model(saved_to_)) {
      save(last_->weights());
    } else if (!saved_to_.empty()) {
      print_message(fmt::format("{} keeps the model that it has; --overwrite saves it again",
                                in_quotes(saved_to_.string())));
    }
    print_message(fmt::format("{} has all {} steps already; to train on, raise --steps",
                              in_quotes(train_.checkpoints.folder.string()), train_.steps));
  }

  void run(const Rank& rank) const override {
    for (int other = 0; rank.transport.rank() == 0 && other < ranks_; ++other)
      rank.recorder.add(memory_of(other));
    record_peaks(rank, mesh_.workers, model_.precision());
    rank.recorder.set("/", {{"flops_per_sample", model_.flops_per_sample(train_.batch.length)}});
    chosen_.is_table ? run(rank, model_, nullptr) : run_transformer(rank);
    if (!train_.reuses_times && !reuses_groups_) return;
    rank.recorder.set("/", {{"reused_times", int64_t{1}}});
    if (mesh_.tp_size > 1 || chosen_.experts)
      rank.recorder.set("/", {{"traffic_counted", int64_t{0}}});
  }

 private:
  // Of the gradients and parameters in one step.
  double messages() const {
    double all = 0;
    for (const ParameterGroup& group : parameter_groups_->groups()) {
      const double times =
          group.zero < 2 ? 1 : static_cast<double>(group.zero * train_.micro_batches) / 2;
      for (const Group& workers : mesh_.by_island(group.workers)) {
        all += times * count_messages(sync_, sync_.in_step(sync_.chosen[0]), workers, group.buckets,
                                      asked_.given("chunk") ? 0 : most_chunks());
      }
    }
    return all;
  }

  // Every rank lists all tensors and records its exchanges. One that sends tokens has their routes.
  int64_t experts_simulation_bytes() const {
    if (!chosen_.experts) return 0;
    constexpr int64_t kBytesATensor = 250;
    constexpr int64_t kBytesARoute = 200;
    const moe::Setup& setup = chosen_.experts->setup;
    const int senders = reuses_groups_ ? ranks_ / mesh_.dp_size() * setup.ep_size() : ranks_;
    return kBytesATensor * ranks_ * std::ssize(model_.layout().tensors()) +
           kBytesARoute * senders * setup.tokens * setup.config.top_k;
  }

  int64_t most_chunks() const {
    return train_.reuses_times ? kFewChunks : SyncOptions::kMostChunks;
  }

  MemoryRecord memory_of(int rank) const {
    return predict_memory(rank, chosen_, *parameter_groups_, train_, sync_, nodes_, on_gpus_);
  }

  // Most failures of cuDNN show as it gets ready, and are told before the first step.
  void run_transformer(const Rank& rank) const {
    const bool works = mesh_.workers.contains(rank.transport.rank());
    const AttentionShape shape =
        attention_shape(chosen_.transformer(), train_.largest_micro_batch(mesh_.dp_size()));
    if (works) rank.transport.device().prepare_attention(shape);
    const int64_t outputs = chosen_.vocabulary * chosen_.transformer().hidden * train_.batch.length;
    rank.recorder.set("/", {{"output_flops_per_sample", 6 * static_cast<double>(outputs)}});
    if (chosen_.experts) rank.recorder.set("/", flops_of_feed_forwards());
    AttentionLog attention(rank, works, shape.deterministic);
    attention.record();
    chosen_.experts ? run_with_experts(rank) : run(rank, model_, nullptr);
    attention.record();
  }

  // Of one layer. A gated feed-forward has three matrices.
  Attributes flops_of_feed_forwards() const {
    const TransformerConfig& dense = chosen_.transformer();
    const moe::MoeConfig& sparse = chosen_.experts->setup.config;
    const auto flops = [&](int64_t width) {
      return 18 * static_cast<double>(dense.hidden * width * train_.batch.length);
    };
    return {{"dense_flops_per_sample", flops(dense.feed_forward)},
            {"shared_flops_per_sample", flops(sparse.shared_experts * sparse.expert_width)},
            {"routed_flops_per_sample", flops(sparse.top_k * sparse.expert_width)}};
  }

  void run_with_experts(const Rank& rank) const {
    const ExchangeKind& exchange = chosen_.experts->exchange;
    const moe::Setup& setup = chosen_.experts->setup;
    moe::Runtime runtime(rank.transport, rank.recorder, setup, [&](const Group& group) {
      const AllToAllContext site{rank.transport, rank.mpi, group,
                                 setup.plans[0]->shape().unit_bytes(), MpiCall::nonblocking};
      return exchange.is_library() ? exchange.make_library(site) : nullptr;
    });
    if (reuses_groups_) runtime.reuse_first_group();
    run(rank, *moe::make_transformer(setup, &runtime), &runtime);
    if (exchange.is_library() && rank.mpi != nullptr)
      rank.recorder.set("/", {{"traffic_counted", int64_t{0}}});
  }

  void run(const Rank& rank, const Model& model, ModelParallelism* experts) const {
    const auto after_step = [&](int64_t done) {
      rank.progress.update("step", done, train_.steps,
                           static_cast<double>(done) / static_cast<double>(train_.steps));
    };
    TrainOptions options = train_;
    options.progress_thread = has_progress_thread(rank);
    rank.recorder.set("/", {{"progress_thread", int64_t{options.progress_thread}}});
    train(rank.transport, rank.recorder,
          {model, *data_, *parameter_groups_, options,
           sync_.bind(sync_.chosen[0], rank, most_chunks()),
           sync_.chosen[0].is_nccl()
               ? nccl_sums(rank.transport)
               : tensor_sums(rank.transport, rank.plans, sync_.settings, rank.scales_chunks),
           experts, after_step, [this](const Weights& weights) { save(weights); }});
  }

  // Only the main thread may call MPI. A GPU's host has time to spare by itself.
  bool has_progress_thread(const Rank& rank) const {
    const Device& device = rank.transport.device();
    const bool can = rank.hardware != nullptr && device.computes() && !device.runs_beside_host() &&
                     rank.hardware->uses_ucx() && !sync_.chosen[0].is_library();
    if (progress_thread_ == "on" && !can)
      refuse("--progress-thread on is for real ranks on CPUs, over ucx, under a backend of ours");
    return can && (progress_thread_ == "auto" ? rank.hardware->has_spare_core()
                                              : progress_thread_ == "on");
  }

  void save(const Weights& weights) const {
    if (saved_to_.empty()) return;
    hugging_face::save(saved_to_, chosen_.description, model_.layout(), weights);
    std::error_code ignored;
    if (train_.checkpoints.is_scratch)
      std::filesystem::remove_all(train_.checkpoints.folder, ignored);
  }

  // Ranks may start the collectives of tokens and of several gradients in different orders.
  void use_nonblocking_mpi(Options& options) {
    if (options.given("mpi-call") && sync_.settings.mpi_call == MpiCall::blocking) {
      refuse(
          "--mpi-call blocking could deadlock where the model is cut over workers, or fragments "
          "are delayed; leave it out");
    }
    sync_.settings.mpi_call = MpiCall::nonblocking;
    options.resolve("mpi-call", "nonblocking");
  }

  void read_reuse(Options& options) {
    const std::string choice = options.choice("reuse-times");
    const bool can = to_text(options.resolved().at("transport")) == "sim" &&
                     to_text(options.resolved().at("device")) == "modelled";
    reuses_groups_ = choice == "groups";
    if ((choice == "on" || reuses_groups_) && !can)
      refuse("--reuse-times is for `synclab simulate` without arithmetic");
    if (reuses_groups_ && chosen_.experts &&
        (options.text("routing") != "balanced" || options.given("expert-placement") ||
         options.flag("trace-routes"))) {
      refuse(
          "--reuse-times groups needs --routing balanced, and neither --expert-placement nor "
          "--trace-routes; change that, or leave it out");
    }
    train_.reuses_times = choice == "on";
    is_large_ = choice == "auto" && can && repeated_work() > kLargeWork;
  }

  Options asked_;  // before any was read
  int ranks_;
  std::vector<int> nodes_;
  bool on_gpus_ = false;
  std::string progress_thread_;
  bool is_large_ = false;  // and --reuse-times is auto
  bool reuse_is_safe_ = false;
  bool reuses_groups_ = false;
  bool may_be_coarse_ = false;
  bool has_many_messages_ = false;  // and --coarse-flows is auto
  bool coarse_is_safe_ = false;
  bool overwrites_ = false;
  std::unique_ptr<Checkpoint> last_;  // of a run that has done all the steps
  SyncOptions sync_;
  ModelChoice chosen_;
  const Model& model_;
  const DeviceMesh& mesh_;
  TrainOptions train_;
  std::optional<ParameterGroups> parameter_groups_;
  std::unique_ptr<Dataset> data_;
  std::filesystem::path saved_to_;
};

}  // namespace

std::unique_ptr<Experiment> make_training(Options& options, const Backends& backends, int ranks) {
  return std::make_unique<Training>(options, backends, ranks);
}

}  // namespace synclab
