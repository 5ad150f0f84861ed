#include "train/trainer.h"

#include <optional>

#include "train/bucket_store.h"
#include "train/buckets.h"
#include "train/local_sgd.h"
#include "train/step_log.h"

namespace synclab {
namespace {

std::unique_ptr<GradientSync> set_up_sync(Transport& transport, const ParameterLayout& layout,
                                          const SyncChoice& backend, const TrainOptions& options) {
  const int64_t count = backend.workers.contains(transport.rank()) ? layout.count() : 0;
  SyncSetup setup{.workers = backend.workers,
                  .buckets = make_buckets(layout, options.bucket_bytes),
                  .tensors = layout.tensors(),
                  .gradients = transport.allocate(count),
                  .parameters = transport.allocate(count),
                  .wire = allocate_wire(transport, count, backend.wire),
                  .optimizer = options.optimizer,
                  .initialise =
                      [&](Range range, const Buffer& values) {
                        layout.initialise(transport.device(), options.seed, range, values);
                      },
                  .steps = options.steps};
  setup.initialise({0, count}, setup.parameters);
  if (options.local_steps == 1) return backend.make(std::move(setup));
  const Range samples =
      options.samples_of(backend.workers.index_of(transport.rank()), backend.workers.size());
  return std::make_unique<LocalSgd>(
      transport, setup, backend.make, options.local_steps,
      static_cast<double>(samples.count) / static_cast<double>(options.batch.sequences));
}

// A worker's part of each step: forward and backward over its samples.
class Worker {
 public:
  Worker(Transport& transport, const Model& model, const Dataset& data, GradientSync& sync,
         const TrainOptions& options)
      : device_(transport.device()),
        data_(data),
        options_(options),
        workers_(sync.setup().workers.size()),
        runs_ahead_(sync.rhythm().finishes_late),
        store_(transport, model.layout(), sync),
        micro_batch_(
            model.make_micro_batch(transport.device(), options.largest_micro_batch(workers_))) {}

  void compute(Turn turn) {
    samples_ = options_.samples_of(turn.part, workers_);
    losses_ = 0;
    for (int64_t i = 0; i < options_.micro_batches; ++i) {
      if (i > 0) losses_ += micro_batch_->loss_sum();
      if (i > 0 || !is_ahead_) forward(turn.step, i);
      store_.begin_micro_batch(i == 0, i + 1 == options_.micro_batches);
      const uint64_t range = device_.begin_range("backward", turn.step);
      micro_batch_->backward(store_);
      device_.end_range(range);
    }
    is_ahead_ = runs_ahead_ && turn.step + 1 < options_.steps;
    if (!is_ahead_) return;

    // Waiting for the first tensor keeps communication moving, and waiting for the device does not.
    store_.acquire(0);
    store_.release(0);
    losses_ += micro_batch_->loss_sum();
    forward(turn.step + 1, 0);
  }

  void fill_in(StepRecord& record) {
    if (!is_ahead_) losses_ += micro_batch_->loss_sum();
    const auto tokens = static_cast<double>(samples_.count * options_.batch.length);
    record.samples = samples_.count;
    record.loss = tokens > 0 ? losses_ / tokens : kUnknown;
    record.exposed_s += store_.take_sync_s();
  }

 private:
  // Every token of the whole batch weighs the same, however unevenly workers share them, and the
  // gradients' plain sum is that of the mean loss.
  void forward(int64_t step, int64_t micro_batch) {
    data_.fill(batch_, step, samples_.part(micro_batch, options_.micro_batches));
    const uint64_t range = device_.begin_range("forward", step);
    micro_batch_->forward(batch_, 1 / static_cast<float>(options_.batch.tokens()), store_);
    device_.end_range(range);
  }

  Device& device_;
  const Dataset& data_;
  const TrainOptions& options_;
  int workers_;
  bool runs_ahead_;
  BucketStore store_;
  std::unique_ptr<MicroBatch> micro_batch_;

  Range samples_;
  Batch batch_;
  double losses_ = 0;
  bool is_ahead_ = false;  // the next step's first forward pass has been launched
};

// A worker that is late is still a server on time, if others can go on without it.
void be_late(Context& context, GradientSync& sync, const Lateness& lateness, int64_t step) {
  if (!sync.is_worker() || !sync.in_flight()) return lateness.wait(context, step);
  const double until_s = context.now_s() + lateness.at(context.rank(), step);
  while (context.now_s() < until_s) {
    sync.progress();
    context.wake_by(until_s);
    context.check_alive();
    Patience patience;
    context.idle(patience);
  }
}

// All times but launch_s are the compute stream's: on a GPU the host runs far ahead of it.
StepRecord run_step(Transport& transport, const Recorder& recorder, GradientSync& sync,
                    std::optional<Worker>& worker, const TrainOptions& options, Turn turn) {
  Context& context = transport.context();
  Device& device = transport.device();
  const double start_s = context.now_s();
  be_late(context, sync, options.lateness, turn.step);
  sync.begin_step(turn.step);
  if (worker) worker->compute(turn);
  const Stamp computed(transport);
  const double squares = sync.finish_step();
  const Stamp finished(transport);
  device.synchronize(Stream::compute);

  StepRecord record{.step = turn.step,
                    .rank = context.rank(),
                    .start_s = recorder.aligned(start_s),
                    .step_s = finished.time_s(device) - start_s,
                    .update_s = sync.take_update_s(),
                    .staging_s = transport.stager().take_s(),
                    .gradient_squares = squares};
  record.exposed_s = finished.time_s(device) - computed.time_s(device) - record.update_s;
  if (worker) worker->fill_in(record);
  record.compute_s = record.step_s - record.exposed_s;
  if (device.time_of(computed.event())) record.launch_s = computed.host_s() - start_s;
  return record;
}

}  // namespace

void train(Transport& transport, Recorder& recorder, const Model& model, const Dataset& data,
           const SyncChoice& backend, const TrainOptions& options,
           const std::function<void(int64_t)>& after_step) {
  Context& context = transport.context();
  const auto sync = set_up_sync(transport, model.layout(), backend, options);
  const bool computes = transport.device().computes();
  std::optional<Worker> worker;
  if (sync->is_worker()) worker.emplace(transport, model, data, *sync, options);
  recorder.set("/", {{"parameters", model.layout().count()}});
  context.all_gather("", "the start of training");

  StepLog log(recorder, *sync, backend.name, transport.size(), computes);
  while (const std::optional<Turn> turn = sync->next_turn()) {
    log.add(run_step(transport, recorder, *sync, worker, options, *turn));
    context.check_alive();
    after_step(turn->step + 1);
  }
  log.close();
  recorder.add_rank(worker && computes
                        ? std::optional(checksum(transport.device(), sync->setup().parameters))
                        : std::nullopt);
}

}  // namespace synclab
