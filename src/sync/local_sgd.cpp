#include "sync/local_sgd.h"

#include "device/formats.h"

namespace synclab {
namespace {

SyncSetup for_plain_sums(SyncSetup setup) {
  setup.optimizer.reset();
  return setup;
}

}  // namespace

LocalSgd::LocalSgd(Transport& transport, const SyncSetup& setup, const MakeSync& make,
                   int64_t period, double share)
    : GradientSync(transport, setup.in_fp32()),
      backend_(make(for_plain_sums(setup))),
      period_(period),
      share_(static_cast<float>(share)) {
  if (!is_worker()) return;
  // The gradients are this worker's part of the batch's mean, and it wants its own mean.
  OptimizerOptions options = *setup.optimizer;
  options.gradient_scale = share > 0 ? 1 / share : 0;
  Device& device = transport.device();
  optimizer_.emplace(device, options, setup.buckets);
  master_ = make_master_weights();
  average_ = device.allocate_floats(setup.parameters.count);
  device.copy(Stream::compute, master_, average_);
}

TrainingState LocalSgd::state() const {
  if (!optimizer_) return {};
  return {TrainingState::Kind::own_moments, optimizer_->state([&](int64_t bucket) {
            return master_.slice(setup().buckets[bucket]);
          })};
}

void LocalSgd::on_begin_step() {
  averages_ = (step() + 1) % period_ == 0;
  if (averages_) backend_->begin_step(step());
  if (optimizer_) optimizer_->begin_step(step());
}

void LocalSgd::progress() {
  if (!setup().clips()) advance();
  if (averages_) backend_->progress();
}

// Everything here is on the compute stream, which orders it after backward.
void LocalSgd::advance() {
  for (int bucket = ended(); bucket < released(); ++bucket) {
    const Range range = setup().buckets[bucket];
    updates().time([&] {
      optimizer_->update(Stream::compute, bucket, setup().gradients.slice(range),
                         master_.slice(range), setup().parameters.slice(range));
    });
    end_bucket(bucket, {}, {});
    if (averages_) send_change(bucket);
  }
}

double LocalSgd::on_finish_step(std::optional<double> /*all_squares*/) {
  if (is_worker() && setup().clips()) {
    for (int bucket = 0; bucket < buckets(); ++bucket) {
      optimizer_->measure(Stream::compute, bucket, acquire_gradients(bucket));
    }
    optimizer_->clip_by(optimizer_->squares());
    advance();
  }
  if (averages_) take_average();
  return is_worker() ? optimizer_->squares() : 0;
}

void LocalSgd::settle() {
  if (averages_) return;
  backend_->begin_step(step());
  for (int bucket = 0; is_worker() && bucket < buckets(); ++bucket) send_change(bucket);
  take_average();
}

// It takes the place of the bucket's gradients.
void LocalSgd::send_change(int bucket) {
  const Range range = setup().buckets[bucket];
  updates().time([&] {
    transport().device().launch(
        Stream::compute,
        kernels::ScaledDifference{master_.slice(range).floats(), average_.slice(range).floats(),
                                  setup().gradients.slice(range).floats(), share_, range.count});
  });
  backend_->release_gradients(bucket, true);
}

void LocalSgd::take_average() {
  backend_->finish_step();
  if (!is_worker()) return;
  float* average = average_.floats();
  updates().time([&] {
    transport().device().launch(Stream::compute,
                                kernels::Sum{{{average, setup().gradients.floats()}, 2},
                                             {{average, master_.floats()}, 2},
                                             average_.count});
    if (setup().mixes_precision())
      convert(transport().device(), Stream::compute, master_, setup().parameters);
  });
}

}  // namespace synclab
