#include "train/worker.h"

namespace synclab {

Worker::Worker(Transport& transport, const TrainingJob& job, SyncSet& syncs, ActivationLinks& links)
    : context_(transport.context()),
      device_(transport.device()),
      spans_(transport.spans()),
      job_(job),
      mesh_(job.parameter_groups.mesh()),
      coordinate_(mesh_.coordinate_of(mesh_.workers.index_of(transport.rank()))),
      runs_ahead_(syncs.common().rhythm().finishes_late),
      is_stream_ordered_(syncs.common().is_stream_ordered()),
      links_(links),
      store_(transport, job.model, syncs, links) {
  if (job.options.reuses_times) reused_.emplace(transport, [this] { return layers_exposed_s(); });
  micro_batches_ = job.model.allocate_micro_batches(
      device_, job.options.largest_micro_batch(mesh_.dp_size()),
      mesh_.under_way(coordinate_.pp_rank, job.options.micro_batches),
      {coordinate_, &links, reused_ ? &*reused_ : nullptr});
}

// 1F1B (Narayanan and others, 2021): a stage fills the pipeline behind it with forward passes, then
// takes one forward and one backward by turns. With one stage that is plain accumulation.
void Worker::compute(Turn turn) {
  const int64_t count = job_.options.micro_batches;
  const int64_t lead = std::ssize(micro_batches_) - 1;
  const bool has_fixed_part = mesh_.cuts_model() || mesh_.islands > 0;
  samples_ =
      job_.options.samples_of(has_fixed_part ? coordinate_.dp_rank : turn.part, mesh_.dp_size());
  links_.begin_step(turn.step, count);
  Event begun;
  for (int64_t i = 0; i < count + lead; ++i) {
    // A host that drives the backend stays no more than a micro-batch ahead of its device.
    if (!is_stream_ordered_) links_.wait_for(std::exchange(begun, device_.record(Stream::compute)));
    if (i < count && (i > 0 || !is_ahead_)) forward(turn.step, i);
    if (i >= lead) backward(turn.step, i - lead);
  }
  links_.flush();
  if (job_.experts != nullptr) job_.experts->end_backward();
  is_ahead_ = runs_ahead_ && turn.step + 1 < job_.options.steps;
  if (is_ahead_) forward(turn.step + 1, 0);
}

// Of the workers that compute the same samples, one reports them.
void Worker::fill_in(StepRecord& record) {
  // The last stage has one micro-batch under way.
  const double losses = coordinate_.pp_rank + 1 == mesh_.pp_size ? micro_batch(0).take_losses() : 0;
  const bool reports = coordinate_.pp_rank + 1 == mesh_.pp_size && coordinate_.tp_rank == 0;
  record.samples = reports ? samples_.count : 0;
  const auto tokens = static_cast<double>(record.samples * job_.options.batch.length);
  record.loss = tokens > 0 ? losses / tokens : kUnknown;
  store_.divergence().check(record);
  record.exposed_s += store_.take_sync_s() + links_.exposed().take_s();
  if (job_.experts != nullptr) record.exposed_s += job_.experts->exposed().take_s();
  if (reused_) record.exposed_s += reused_->take_exposed_s();
}

double Worker::evaluate(int64_t done) {
  const TrainOptions& options = job_.options;
  const Range samples = options.samples_of(coordinate_.dp_rank, mesh_.dp_size());
  const bool scores = coordinate_.pp_rank + 1 == mesh_.pp_size;
  links_.begin_forward_only(done, options.eval_batches * options.micro_batches);
  double losses = 0;
  for (int64_t batch = 0; batch < options.eval_batches; ++batch) {
    for (int64_t number = 0; number < options.micro_batches; ++number) {
      const Range some = samples.part(number, options.micro_batches);
      job_.data.fill_held_out(batch_, done,
                              {batch * options.batch.sequences + some.begin, some.count});
      device_.begin_step();
      micro_batch(0).forward(batch_, 1, store_);
      links_.wait_for(device_.record(Stream::compute));
      if (scores) losses += micro_batch(0).loss_sum();
    }
  }
  links_.flush();
  if (is_ahead_) forward(done, 0);  // in place of the one whose activations are gone

  links_.wait_for(device_.record(Stream::compute));
  store_.take_sync_s();
  links_.forget();
  if (job_.experts != nullptr) job_.experts->forget();
  return coordinate_.tp_rank == 0 ? losses : 0;
}

// Every token of the whole batch weighs the same, however unevenly workers share them, and the
// gradients' plain sum is that of the mean loss.
void Worker::forward(int64_t step, int64_t number) {
  context_.enter("forward", step);
  if (reused_) reused_->begin_micro_batch(sizes_in_group(number));
  const uint64_t range = device_.begin_range("forward", step);
  spans_.during({.activity = Activity::forward, .micro_batch = static_cast<int>(number)}, [&] {
    job_.data.fill(batch_, step, samples_.part(number, job_.options.micro_batches));
    micro_batch(number).forward(batch_, 1 / static_cast<float>(job_.options.batch.tokens()),
                                store_);
  });
  device_.end_range(range);
}

void Worker::backward(int64_t step, int64_t number) {
  context_.enter("backward", step);
  if (reused_) reused_->begin_micro_batch(sizes_in_group(number));
  store_.begin_micro_batch(number == 0, number + 1 == job_.options.micro_batches);
  const uint64_t range = device_.begin_range("backward", step);
  spans_.during({.activity = Activity::backward, .micro_batch = static_cast<int>(number)},
                [&] { micro_batch(number).backward(store_); });
  device_.end_range(range);
}

// Of this micro-batch, on the replicas that share experts with this one.
std::vector<int64_t> Worker::sizes_in_group(int64_t number) const {
  std::vector<int64_t> sizes;
  const int first = coordinate_.dp_rank / mesh_.ep_size * mesh_.ep_size;
  for (int replica = first; replica < first + mesh_.ep_size; ++replica) {
    const Range samples = job_.options.samples_of(replica, mesh_.dp_size());
    sizes.push_back(samples.part(number, job_.options.micro_batches).count);
  }
  return sizes;
}

// In this step so far.
double Worker::layers_exposed_s() {
  return links_.exposed().sum_s() + (job_.experts != nullptr ? job_.experts->exposed().sum_s() : 0);
}

}  // namespace synclab
