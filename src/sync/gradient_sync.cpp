#include "sync/gradient_sync.h"

#include <fmt/core.h>

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "core/checksum.h"
#include "core/error.h"
#include "core/progress_thread.h"
#include "core/text.h"
#include "core/units.h"

namespace synclab {

GradientSync::GradientSync(Transport& transport, SyncSetup setup)
    : transport_(transport),
      setup_(std::move(setup)),
      worker_index_(setup_.workers.index_of(transport.rank())),
      turns_(setup_.first_step),
      has_ended_(setup_.buckets.size()),
      times_(is_worker() ? setup_.buckets.size() : 0),
      releases_(times_.size()),
      ranges_(times_.size()),
      updates_(transport, Activity::update) {
  if (setup_.converts()) {
    misfit_ = transport.device().allocate(1, ElementType::fixed64);
    host_misfit_ = transport.device().allocate_pinned(misfit_.bytes());
    *host_misfit_.as<int64_t>() = 0;
  }
  if (!setup_.is_made_by_all) return;
  int64_t elements = 0;
  for (const Range& bucket : setup_.buckets) elements += bucket.count;
  Checksum cuts;
  cuts.add(std::as_bytes(std::span(setup_.buckets)));
  require_agreement(
      transport.context(),
      {{"the size of the gradient", format_count(elements) + " elements"},
       {"the buckets", fmt::format("{} with checksum {:016x}", buckets(), cuts.value())}});
}

std::optional<Turn> GradientSync::next_turn() {
  if (turns_ == setup_.steps) return std::nullopt;
  return Turn{turns_++, worker_index_};
}

Buffer GradientSync::acquire_parameters(int bucket) {
  if (is_away(bucket)) wait_until([&] { return has_ended(bucket); });
  return setup_.parameters.slice(setup_.buckets[bucket]);
}

Buffer GradientSync::acquire_gradients(int bucket) {
  return setup_.gradients.slice(setup_.buckets[bucket]);
}

void GradientSync::release_gradients(int bucket, bool last_micro_batch) {
  if (!last_micro_batch) return;
  if (bucket != released_) throw std::logic_error("buckets must be released in order");
  const Range range = setup_.buckets[bucket];
  if (setup_.converts()) encode(bucket, setup_.gradients.slice(range), setup_.wire.slice(range));
  releases_[released_++] = Stamp(transport_);
  progress();
}

void GradientSync::progress() {
  if (in_flight()) advance();
  if (ProgressThread* thread = transport_.device().progress_thread) return thread->wake();
  while (in_flight() && transport_.progress()) advance();
}

int GradientSync::ready() {
  Device& device = transport_.device();
  for (; ready_ < released_ && device.reached(releases_[ready_].event()); ++ready_) {
    times_[ready_].ready_s = releases_[ready_].time_s(device);
    ranges_[ready_] = device.begin_range(operation(), ready_);
  }
  return ready_;
}

void GradientSync::begin_step(int64_t step) {
  step_ = step;
  transport_.context().enter("the gradient sync", step);
  released_ = ready_ = ended_ = 0;
  std::fill(has_ended_.begin(), has_ended_.end(), false);
  on_begin_step();
}

double GradientSync::finish_step(std::optional<double> all_squares) {
  const double squares = on_finish_step(all_squares);
  rhythm().finishes_late ? start_by_priority(times_) : start_in_turn(times_);
  if (setup_.converts() && is_worker()) check_range();
  return squares;
}

void GradientSync::end_bucket(int bucket, const Buffer& came, const Buffer& result,
                              const char* choice) {
  Device& device = transport_.device();
  const Range range = setup_.buckets[bucket];
  if (came.type != result.type) {
    setup_.codec().decode(device, Stream::compute, came.slice(range), result.slice(range));
  }
  times_[bucket].end_s = transport_.context().now_s();
  times_[bucket].choice = choice;
  if (bucket < ready_) device.end_range(ranges_[bucket]);
  has_ended_[bucket] = true;
  ++ended_;
}

void GradientSync::end_bucket_at(int bucket, Event end) {
  ready();
  end_bucket(bucket, {}, {});
  times_[bucket].end_s = transport_.device().time_of(end).value_or(times_[bucket].end_s);
}

Allocation GradientSync::make_master_weights() const {
  if (!setup_.mixes_precision()) return {setup_.parameters, nullptr};
  Allocation master = transport_.device().allocate_floats(setup_.parameters.count);
  setup_.initialise({0, master.count}, master);
  return master;
}

// With every term below the limit, no sum over the workers can leave the format's range.
void GradientSync::encode(int bucket, const Buffer& gradients, const Buffer& wire) {
  const float limit = setup_.codec().limit() / static_cast<float>(setup_.workers.size() + 1);
  setup_.codec().encode(transport_.device(), Stream::compute, gradients, wire,
                        {misfit_.as<int64_t>(), limit, setup_.buckets[bucket].begin});
  if (bucket + 1 < buckets()) return;
  transport_.device().copy(Stream::compute, misfit_, host_misfit_);
  misfit_copied_ = transport_.device().record(Stream::compute);
}

void GradientSync::round_if_resumed(const Buffer& parameters, const Buffer& wire) {
  if (setup_.first_step == 0 || wire.type == parameters.type) return;
  setup_.codec().encode(transport_.device(), Stream::compute, parameters, wire, {});
  setup_.codec().decode(transport_.device(), Stream::compute, wire, parameters);
}

int GradientSync::open_bucket() const {
  return static_cast<int>(std::find(has_ended_.begin(), has_ended_.end() - 1, false) -
                          has_ended_.begin());
}

void GradientSync::check_range() {
  const auto is_copied = [&] { return transport_.device().reached(misfit_copied_); };
  if (!is_copied()) transport_.wait_until(is_copied, [] { return "computing"; });
  int64_t misfit = *host_misfit_.as<int64_t>();
  if (misfit-- == 0) return;
  const auto tensor = std::ranges::upper_bound(setup_.tensors, misfit, {},
                                               [](const Tensor& t) { return t.range.end(); });
  fail(
      "in step {}, rank {}'s gradient{} is NaN or too large for --wire {}; lower --lr, or use "
      "--wire fp32",
      step_, transport_.rank(),
      tensor == setup_.tensors.end() ? "" : " of " + in_quotes(tensor->name),
      setup_.codec().name());
}

std::string GradientSync::whereabouts() const {
  if (!is_worker()) return "serving";
  return fmt::format("bucket {} ({})", open_bucket(), operation());
}

}  // namespace synclab
