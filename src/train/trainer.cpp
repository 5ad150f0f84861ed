#include "train/trainer.h"

#include <optional>

#include "train/bucket_store.h"
#include "train/step_log.h"

namespace synclab {
namespace {

// A worker's part of each step: forward and backward over its samples.
class Worker {
 public:
  Worker(Transport& transport, const Model& model, const Dataset& data, SyncSet& syncs,
         const TrainOptions& options, ModelParallelism* parallelism)
      : context_(transport.context()),
        device_(transport.device()),
        data_(data),
        options_(options),
        parallelism_(parallelism),
        workers_(syncs.common().setup().workers.size()),
        runs_ahead_(syncs.common().rhythm().finishes_late),
        store_(transport, model.layout(), syncs),
        micro_batch_(
            model.make_micro_batch(transport.device(), options.largest_micro_batch(workers_))) {}

  void compute(Turn turn) {
    samples_ = options_.samples_of(turn.part, workers_);
    losses_ = 0;
    for (int64_t i = 0; i < options_.micro_batches; ++i) {
      if (i > 0) losses_ += micro_batch_->loss_sum();
      if (i > 0 || !is_ahead_) forward(turn.step, i);
      store_.begin_micro_batch(i == 0, i + 1 == options_.micro_batches);
      context_.enter("backward", turn.step);
      const uint64_t range = device_.begin_range("backward", turn.step);
      micro_batch_->backward(store_);
      device_.end_range(range);
    }
    if (parallelism_ != nullptr) parallelism_->end_backward();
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
    if (parallelism_ != nullptr) record.exposed_s += parallelism_->take_exposed_s();
  }

 private:
  // Every token of the whole batch weighs the same, however unevenly workers share them, and the
  // gradients' plain sum is that of the mean loss.
  void forward(int64_t step, int64_t micro_batch) {
    context_.enter("forward", step);
    data_.fill(batch_, step, samples_.part(micro_batch, options_.micro_batches));
    const uint64_t range = device_.begin_range("forward", step);
    micro_batch_->forward(batch_, 1 / static_cast<float>(options_.batch.tokens()), store_);
    device_.end_range(range);
  }

  Context& context_;
  Device& device_;
  const Dataset& data_;
  const TrainOptions& options_;
  ModelParallelism* parallelism_;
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
StepRecord run_step(Transport& transport, const Recorder& recorder, SyncSet& syncs,
                    std::optional<Worker>& worker, const TrainOptions& options, Turn turn) {
  Context& context = transport.context();
  Device& device = transport.device();
  const double start_s = context.now_s();
  context.enter("its delay", turn.step);
  be_late(context, syncs.common(), options.lateness, turn.step);
  syncs.begin_step(turn.step);
  if (worker) worker->compute(turn);
  const Stamp computed(transport);
  context.enter("the gradient sync", turn.step);
  const double squares = syncs.finish_step();
  const Stamp finished(transport);
  device.synchronize(Stream::compute);

  StepRecord record{.step = turn.step,
                    .rank = context.rank(),
                    .start_s = recorder.aligned(start_s),
                    .step_s = finished.time_s(device) - start_s,
                    .update_s = syncs.take_update_s(),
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
           const std::function<void(int64_t)>& after_step, ModelParallelism* parallelism) {
  Context& context = transport.context();
  SyncSet syncs(transport, model.layout(), backend, options, parallelism);
  std::optional<Worker> worker;
  if (syncs.common().is_worker())
    worker.emplace(transport, model, data, syncs, options, parallelism);
  recorder.set("/", {{"parameters", model.layout().count()}});
  context.all_gather("", "the start of training");

  StepLog log(recorder, syncs, backend.name, transport.size(), transport.device().computes());
  while (const std::optional<Turn> turn = syncs.common().next_turn()) {
    const StepRecord record = run_step(transport, recorder, syncs, worker, options, *turn);
    if (worker && parallelism != nullptr)
      recorder.between_steps([&] { parallelism->record(turn->step); });
    context.enter("recording", turn->step);
    log.add(record);
    context.check_alive();
    after_step(turn->step + 1);
  }
  context.enter("the end of the run");
  log.close();
  recorder.add_rank(syncs.checksum());
}

}  // namespace synclab
