#include "train/trainer.h"

#include <optional>

#include "core/error.h"
#include "core/progress_thread.h"
#include "train/evaluation.h"
#include "train/step_log.h"
#include "train/sync_set.h"
#include "train/worker.h"

namespace synclab {
namespace {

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

class Trainer : public Interface {
 public:
  // `folder` is null in a run without checkpoints, and `resumed` in one that starts afresh.
  Trainer(Transport& transport, Recorder& recorder, const TrainingJob& job,
          CheckpointFolder* folder, Checkpoint* resumed)
      : transport_(transport),
        context_(transport.context()),
        device_(transport.device()),
        recorder_(recorder),
        job_(job),
        folder_(folder),
        saved_step_(resumed != nullptr ? resumed->step() : 0),
        syncs_(transport, job.parameter_groups, job.backend, job.options,
               resumed != nullptr ? resumed->weights() : job.options.weights, saved_step_,
               job.model.precision(), job.make_sum),
        links_(transport, job.parameter_groups.mesh(),
               job.model.term_count(
                   job.options.largest_micro_batch(job.parameter_groups.mesh().dp_size())),
               job.make_sum),
        finishing_(transport),
        updating_(transport, Activity::update) {
    if (syncs_.common().is_worker()) worker_.emplace(transport, job, syncs_, links_);
    if (resumed != nullptr) restore(*resumed);
    transport.in_background([this] {
      syncs_.progress();
      links_.progress();
    });
    if (worker_ && job.options.progress_thread)
      thread_.emplace([this] { return syncs_.progress_beside(); });
  }
  ~Trainer() override {
    transport_.in_background({});
    device_.progress_thread = nullptr;
  }

  void run() {
    recorder_.set("/", {{"parameters", job_.model.layout().count()}});
    context_.all_gather("", "the start of training");
    StepLog log(transport_, recorder_, syncs_, job_.backend.name);
    const int64_t every = job_.options.checkpoints.every;
    Evaluation evaluation(transport_, recorder_, job_, syncs_, worker_ ? &*worker_ : nullptr);
    const bool in_step = syncs_.rhythm().servers_apart == 0;
    while (const std::optional<Turn> turn = syncs_.common().next_turn()) {
      if (every > 0 && turn->step / every * every > saved_step_) {
        evaluation.catch_up(turn->step / every * every);
        recorder_.pause_for(in_step, [&] { save(turn->step / every * every, own_state()); });
      }
      evaluation.catch_up(turn->step);
      const StepRecord record = run_step(*turn);
      recorder_.between_steps([&] {
        links_.record(recorder_);
        if (worker_ && job_.experts != nullptr) job_.experts->record(turn->step);
      });
      context_.enter("recording", turn->step);
      log.add(record);
      context_.check_alive();
      if (job_.after_step) job_.after_step(turn->step + 1);
    }
    if (!in_step) evaluation.catch_up(job_.options.steps - 1);
    context_.enter("the end of the run");
    evaluation.stop_clock();
    log.close();

    // A longer run goes on from before the sync that gives all islands one model.
    syncs_.settle();
    const OwnState own = folder_ != nullptr ? own_state() : OwnState();
    syncs_.close();
    evaluation.end();
    if (folder_ != nullptr) save(job_.options.steps, own);
    recorder_.add_rank(syncs_.checksum());
  }

 private:
  // All times but launch_s are the compute stream's: on a GPU the host runs far ahead of it.
  StepRecord run_step(Turn turn) {
    const double start_s = context_.now_s();
    context_.enter("its delay", turn.step);
    SpanLog& spans = transport_.spans();
    spans.begin_step(start_s, !worker_ || job_.backend.name == "ps");
    if (job_.options.lateness.at(context_.rank(), turn.step) > 0) {
      spans.during({Activity::delay},
                   [&] { be_late(context_, syncs_.common(), job_.options.lateness, turn.step); });
    }
    device_.begin_step();
    syncs_.begin_step(turn.step);
    if (!syncs_.dilocos().empty()) finishing_.time([&] { syncs_.begin_islands(turn.step); });
    device_.progress_thread = thread_ ? &*thread_ : nullptr;
    if (worker_) worker_->compute(turn);
    device_.progress_thread = nullptr;
    const Stamp computed(transport_);
    context_.enter("the gradient sync", turn.step);
    std::optional<double> squares;
    finishing_.time([&] {
      if (syncs_.queue_finish() && !syncs_.syncs_islands_after(turn.step)) return;
      squares = syncs_.finish_step();
      syncs_.finish_islands(turn.step);
    });
    const std::optional<double>& recorded_s = job_.options.recorded_update_s;
    if (worker_ && recorded_s)
      updating_.time([&] { device_.occupy(Stream::compute, {.seconds = *recorded_s}); });
    const Stamp finished(transport_);
    if (!squares) squares = syncs_.finish_step();
    links_.wait_for(finished.event());
    device_.synchronize(Stream::compute);
    spans.end_step(finished.time_s(device_));

    StepRecord record{.step = turn.step,
                      .rank = context_.rank(),
                      .start_s = recorder_.aligned(start_s),
                      .step_s = finished.time_s(device_) - start_s,
                      .exposed_s = finishing_.take_s(),
                      .bubble_s = links_.take_bubble_s(),
                      .update_s = syncs_.take_update_s() + updating_.take_s(),
                      .staging_s = transport_.stager().take_s(),
                      .gradient_squares = recorded_s ? kUnknown : *squares,
                      .encode_s = syncs_.take_encode_s()};
    if (worker_) worker_->fill_in(record);
    record.compute_s = record.step_s - record.exposed_s - record.bubble_s;
    if (device_.time_of(computed.event())) record.launch_s = computed.host_s() - start_s;
    return record;
  }

  OwnState own_state() { return download_own_state(device_, syncs_, context_.rank()); }

  // Ranks that are out of step come here too, each before its first turn of this step, so that the
  // servers have had all the earlier turns and no later one.
  void save(int64_t step, const OwnState& own) {
    context_.enter("writing a checkpoint", step);
    const bool is_first = job_.backend.workers[0] == context_.rank();
    const std::vector<float> model_state =
        is_first && job_.experts != nullptr ? job_.experts->state() : std::vector<float>();
    folder_->add(
        step, [&] { syncs_.meet("the checkpoint"); },
        [&](const std::filesystem::path& path) {
          save_state(device_, syncs_, model_state, own, {step, context_.size(), folder_->facts()},
                     path);
        });
    saved_step_ = step;
  }

  void restore(Checkpoint& checkpoint) {
    load_moments(device_, syncs_, checkpoint);
    load_own_state(device_, syncs_, context_.rank(), checkpoint);
    if (job_.experts == nullptr) return;
    std::vector<float> model_state = job_.experts->state();
    checkpoint.read(Checkpoint::kModelState, 0, model_state);
    job_.experts->restore(model_state);
  }

  Transport& transport_;
  Context& context_;
  Device& device_;
  Recorder& recorder_;
  const TrainingJob& job_;
  CheckpointFolder* folder_;
  int64_t saved_step_;
  SyncSet syncs_;
  ActivationLinks links_;
  Stopwatch finishing_;
  Stopwatch updating_;  // as recorded
  std::optional<Worker> worker_;
  std::optional<ProgressThread> thread_;
};

}  // namespace

void train(Transport& transport, Recorder& recorder, const TrainingJob& job) {
  const TrainOptions& options = job.options;
  if (options.eval_every > 0 && !transport.device().computes())
    refuse("a modelled device computes no loss; use --device cpu, or leave out --eval-every");
  if (options.checkpoints.folder.empty())
    return Trainer(transport, recorder, job, nullptr, nullptr).run();

  if (!transport.device().computes())
    refuse(
        "a modelled device has no parameters to save; use --device cpu, or leave out --checkpoint "
        "and --save");
  CheckpointFolder folder(transport.context(), options.checkpoints);
  Checkpoint* resumed = folder.resumed();
  if (resumed != nullptr && resumed->step() >= options.steps)
    refuse("the checkpoint has done {} steps already; raise --steps above that", resumed->step());
  Trainer(transport, recorder, job, &folder, resumed).run();
  if (job.use_result && transport.rank() == 0)
    job.use_result(Checkpoint(folder.path_of(options.steps)).weights());
}

}  // namespace synclab
