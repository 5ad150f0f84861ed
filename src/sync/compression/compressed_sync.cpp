#include "sync/compression/compressed_sync.h"

#include <algorithm>
#include <utility>

namespace synclab {

CompressedSync::CompressedSync(Transport& transport, const SyncSetup& given, const MakeSync& make,
                               bool gathers)
    : GradientSync(transport, given.in_fp32()),
      scheme_(given.compression, given.wire.type),
      gathers_(gathers),
      encoding_(transport, Activity::encode) {
  Device& device = transport.device();
  const int workers = given.workers.size();
  const std::vector<Tensor> matrices = unstacked(given.tensors);
  for (const Range& bucket : given.buckets)
    compressors_.push_back(
        scheme_.make(is_worker() ? &device : nullptr, bucket, matrices, workers));
  int64_t count = 0;
  for (int round = 0; round < compressors_[0]->rounds(); ++round) {
    for (const auto& compressor : compressors_) {
      places_.push_back({count, compressor->message_count(round) * (gathers ? workers : 1)});
      count = places_.back().end();
    }
  }
  messages_ = transport.allocate(is_worker() ? count : 0, scheme_.type());

  SyncSetup sums{.workers = given.workers,
                 .buckets = places_,
                 .gradients = messages_,
                 .steps = given.steps,
                 .channel = given.channel,
                 .first_step = given.first_step,
                 .is_made_by_all = given.is_made_by_all,
                 .summed_codec = gathers ? nullptr : scheme_.codec(),
                 .is_driven_by_host = true};
  if (scheme_.codec() == nullptr)
    sums.wire = allocate_wire(transport, messages_.count, given.wire.type);
  if (gathers) {
    const int64_t floats = element_bytes(scheme_.type()) / kFloatBytes;
    sums.gradients = messages_.as_type(ElementType::f32);
    for (Range& bucket : sums.buckets) bucket = {bucket.begin * floats, bucket.count * floats};
  }
  backend_ = make(std::move(sums));

  if (!given.optimizer || !is_worker()) return;
  optimizer_.emplace(device, *given.optimizer, given.buckets);
  master_ = make_master_weights();
}

TrainingState CompressedSync::state() const {
  if (!optimizer_) return {};
  return {TrainingState::Kind::alike, optimizer_->state([&](int64_t bucket) {
            return master_.slice(setup().buckets[bucket]);
          })};
}

std::vector<Buffer> CompressedSync::own_state() const {
  std::vector<Buffer> all = backend_->own_state();
  for (const auto& compressor : compressors_)
    std::ranges::copy(compressor->state(), std::back_inserter(all));
  return all;
}

void CompressedSync::on_begin_step() {
  sent_ = 0;
  squares_.reset();
  backend_->begin_step(step());
  if (optimizer_) optimizer_->begin_step(step());
}

void CompressedSync::progress() { is_worker() ? GradientSync::progress() : backend_->progress(); }

void CompressedSync::advance() {
  if (!is_worker()) return;
  ready();
  for (int before = -1; before != sent_ + ended();) {
    before = sent_ + ended();
    backend_->catch_up();  // first, since the end of a P may be the last news before its Q
    send_what_is_ready();
    const int last_round = messages() - buckets();
    while (last_round + ended() < sent_ && backend_->has_ended(last_round + ended()))
      take_sum(ended());
  }
}

void CompressedSync::send_what_is_ready() {
  while (sent_ < messages()) {
    const int bucket = sent_ % buckets();
    const int round = sent_ / buckets();
    if (round == 0 ? bucket >= released() : !backend_->has_ended(sent_ - buckets())) return;
    Compressor& compressor = *compressors_[bucket];
    const int64_t count = compressor.message_count(round);
    encoding_.time([&] {
      compressor.encode(round, acquire_gradients(bucket),
                        round == 0 ? Buffer{} : sum_of(sent_ - buckets()),
                        sum_of(sent_).slice({gathers_ ? worker_index() * count : 0, count}));
    });
    backend_->release_gradients(sent_++, true);
  }
}

// When clipping, no bucket can be updated until the norm of all is known.
void CompressedSync::take_sum(int bucket) {
  ready();
  end_bucket(bucket, {}, {}, backend_->times()[bucket].choice);
  const Buffer values = acquire_gradients(bucket);
  encoding_.time(
      [&] { compressors_[bucket]->decode(sum_of(messages() - buckets() + bucket), values); });
  if (!optimizer_) return;
  if (!setup().clips()) return update(bucket);
  updates().time([&] { optimizer_->measure(Stream::compute, bucket, values); });
}

void CompressedSync::update(int bucket) {
  const Range range = setup().buckets[bucket];
  updates().time([&] {
    optimizer_->update(Stream::compute, bucket, setup().gradients.slice(range),
                       master_.slice(range), setup().parameters.slice(range));
  });
}

double CompressedSync::measure() {
  if (!squares_) {
    if (is_worker()) wait_until([&] { return ended() == buckets(); });
    backend_->finish_step();
    if (optimizer_) optimizer_->queue_squares();
    const Event queued = transport().device().record(Stream::compute);
    wait_until([&] { return transport().device().reached(queued); });
    squares_ = optimizer_ ? optimizer_->queued_squares() : 0;
  }
  return worker_index() == 0 ? *squares_ : 0;
}

double CompressedSync::on_finish_step(std::optional<double> all_squares) {
  const double share = measure();
  if (!optimizer_ || !setup().clips()) return share;
  optimizer_->clip_by(all_squares.value_or(*squares_));
  for (int bucket = 0; bucket < buckets(); ++bucket) update(bucket);
  return share;
}

}  // namespace synclab
