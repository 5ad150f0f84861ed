#include "train/sharded_sync.h"

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "device/formats.h"

namespace synclab {

ShardedSync::Side::Side(Transport& transport, const SyncSetup& setup, bool take_turns,
                        ElementType format, std::unique_ptr<AllReduce> collective)
    : room(setup.buckets, take_turns),
      values(transport.allocate(setup.workers.contains(transport.rank()) ? room.count() : 0)),
      wire(format == ElementType::f32 ? values : transport.allocate(values.count, format)),
      queue(std::move(collective)),
      latest(setup.buckets.size(), -1) {}

ShardedSync::ShardedSync(Transport& transport, SyncSetup given,
                         std::unique_ptr<AllReduce> reduce_scatter,
                         std::unique_ptr<AllReduce> all_gather)
    : GradientSync(transport, std::move(given)),
      scatters_(transport, setup(), setup().zero >= 2, setup().wire.type,
                std::move(reduce_scatter)),
      gathers_(transport, setup(), setup().zero >= 3, gathered_as(setup().wire.type),
               std::move(all_gather)),
      control_(transport) {
  if (!is_worker()) return;
  int64_t owned = 0;
  for (int bucket = 0; bucket < buckets(); ++bucket) {
    const std::vector<Range> mine = scatters_.queue.collective().owned(scatters_.wire_of(bucket));
    if (mine != gathers_.queue.collective().owned(gathers_.wire_of(bucket)))
      throw std::logic_error("a reduce-scatter and its all-gather have different owners");
    pieces_before_.push_back(std::ssize(pieces_));
    for (const Range& range : mine) {
      pieces_.push_back({setup().buckets[bucket].begin + range.begin, range.count});
      places_.push_back(std::exchange(owned, owned + range.count));
    }
  }
  pieces_before_.push_back(std::ssize(pieces_));

  Device& device = transport.device();
  master_ = device.allocate_floats(owned);
  if (keeps_sums(setup().zero, setup().micro_batches, setup().clips()))
    sums_ = device.allocate_floats(owned);
  optimizer_.emplace(device, *setup().optimizer, pieces_);
  for (int64_t piece = 0; piece < std::ssize(pieces_); ++piece)
    setup().initialise(pieces_[piece], in_shard(master_, piece));
  if (setup().zero >= 3) return;
  setup().initialise({0, gathers_.values.count}, gathers_.values);
  round_if_resumed(gathers_.values, gathers_.wire);
}

void ShardedSync::on_begin_step() {
  for (Side* side : {&scatters_, &gathers_}) {
    side->queue.begin_step();
    side->operations.clear();
    std::ranges::fill(side->latest, -1);
    side->ready = 0;
  }
  has_sum_.assign(buckets(), false);
  squares_.reset();
  if (optimizer_) optimizer_->begin_step(step());
}

// Backward goes up through the buckets, and forward down.
void ShardedSync::approach(int bucket, Phase phase) {
  phase_ = phase;
  fetch(bucket);
  const int next = bucket + (phase == Phase::backward ? 1 : -1);
  if (next >= 0 && next < buckets()) fetch(next);
  acquire_parameters(bucket);
  if (phase == Phase::backward) acquire_gradients(bucket);
}

bool ShardedSync::is_away(int bucket) const {
  return !is_resident(bucket) || !gathers_.is_free(bucket);
}

Buffer ShardedSync::acquire_parameters(int bucket) {
  fetch(bucket);
  if (is_away(bucket)) wait_until([&] { return !is_away(bucket); });
  return gathers_.values_of(bucket);
}

Buffer ShardedSync::acquire_gradients(int bucket) {
  if (!scatters_.is_free(bucket)) wait_until([&] { return scatters_.is_free(bucket); });
  return scatters_.values_of(bucket);
}

void ShardedSync::release_gradients(int bucket, bool last_micro_batch) {
  if (!last_micro_batch && keeps_gradients()) return;
  if (setup().converts()) encode(bucket, scatters_.values_of(bucket), scatters_.wire_of(bucket));
  enqueue(scatters_, bucket, Phase::backward, last_micro_batch);
  progress();
}

double ShardedSync::measure() {
  if (!is_worker()) return 0;
  if (!squares_) {
    wait_until([&] { return !scatters_.is_busy(); });
    squares_ = optimizer_->squares();
  }
  return *squares_;
}

double ShardedSync::on_finish_step(std::optional<double> all_squares) {
  const double share = measure();
  if (is_worker() && setup().clips()) {
    if (!all_squares)
      all_squares = control_.sum(setup().workers, share, "summing the gradient norm");
    optimizer_->clip_by(*all_squares);
    for (int bucket = 0; bucket < buckets(); ++bucket) {
      updates().time([&] {
        for (int64_t i = pieces_of(bucket).begin; i < pieces_of(bucket).end(); ++i)
          optimizer_->update(Stream::compute, i, in_shard(sums_, i), in_shard(master_, i));
      });
      if (setup().zero < 3) gather(bucket);
      progress();
    }
  }
  wait_until([&] { return !in_flight(); });

  times_.clear();
  for (const Side* side : {&scatters_, &gathers_}) {
    for (const Operation& operation : side->operations) times_.push_back(operation.times);
    start_in_turn(std::span(times_).last(side->operations.size()));
  }
  return share;
}

TrainingState ShardedSync::state() const {
  if (!optimizer_) return {};
  return {.pieces = optimizer_->state([&](int64_t piece) { return in_shard(master_, piece); })};
}

int ShardedSync::open_bucket() const {
  const Side& side = awaited();
  return side.is_busy() ? side.operations[side.queue.ended()].times.bucket : 0;
}

void ShardedSync::enqueue(Side& side, int bucket, Phase phase, bool is_last) {
  side.latest[side.room.slot_of(bucket)] = static_cast<int>(side.operations.size());
  const char* operation = side.queue.collective().operation();
  side.operations.push_back(
      {{.bucket = bucket, .operation = operation, .phase = phase}, Stamp(transport()), is_last});
}

template <class End>
void ShardedSync::advance(Side& side, End end) {
  Device& device = transport().device();
  for (; side.ready < std::ssize(side.operations); ++side.ready) {
    Operation& operation = side.operations[side.ready];
    if (!device.reached(operation.queued.event())) break;
    operation.times.ready_s = operation.queued.time_s(device);
    operation.range = device.begin_range(operation.times.operation, operation.times.bucket);
  }
  side.queue.advance(
      side.ready, [&](int i) { return side.wire_of(side.operations[i].times.bucket); },
      [&](int i) {
        Operation& operation = side.operations[i];
        operation.times.end_s = transport().context().now_s();
        operation.times.choice = side.queue.collective().choice();
        device.end_range(operation.range);
        end(operation.times.bucket, operation.is_last);
      });
}

void ShardedSync::advance() {
  advance(scatters_, [&](int bucket, bool is_last) { take_sum(bucket, is_last); });
  advance(gathers_, [&](int bucket, bool /*is_last*/) {
    if (gathers_.wire.type == ElementType::f32) return;
    convert(transport().device(), Stream::compute, gathers_.wire_of(bucket),
            gathers_.values_of(bucket));
  });
}

bool ShardedSync::is_resident(int bucket) const {
  if (setup().zero < 3) return true;
  const int latest = gathers_.latest[gathers_.room.slot_of(bucket)];
  return latest >= 0 && gathers_.operations[latest].times.bucket == bucket;
}

void ShardedSync::fetch(int bucket) {
  if (is_resident(bucket)) return;
  if (!gathers_.is_free(bucket)) wait_until([&] { return gathers_.is_free(bucket); });
  gather(bucket);
  progress();
}

// On the compute stream, which orders this after the last use of what the slot held.
void ShardedSync::gather(int bucket) {
  for (int64_t i = pieces_of(bucket).begin; i < pieces_of(bucket).end(); ++i) {
    convert(transport().device(), Stream::compute, in_shard(master_, i),
            in_bucket(gathers_.wire_of(bucket), bucket, i));
  }
  enqueue(gathers_, bucket, setup().zero < 3 ? Phase::backward : phase_, false);
}

void ShardedSync::take_sum(int bucket, bool is_last) {
  Device& device = transport().device();
  const bool updates_now = is_last && !setup().clips();
  updates().time([&] {
    for (int64_t i = pieces_of(bucket).begin; i < pieces_of(bucket).end(); ++i) {
      Buffer sum = in_bucket(scatters_.values_of(bucket), bucket, i);
      if (setup().converts())
        convert(device, Stream::compute, in_bucket(scatters_.wire_of(bucket), bucket, i), sum);
      if (sums_.count > 0) {
        const float* latest = sum.floats();
        sum = in_shard(sums_, i);
        device.launch(Stream::compute,
                      kernels::Sum{{{latest, sum.floats()}, has_sum_[bucket] ? 2 : 1},
                                   {{sum.floats()}, 1},
                                   sum.count});
      }
      if (updates_now) optimizer_->update(Stream::compute, i, sum, in_shard(master_, i));
      if (is_last && setup().clips()) optimizer_->measure(Stream::compute, i, sum);
    }
  });
  has_sum_[bucket] = true;
  if (updates_now && setup().zero < 3) gather(bucket);
}

Range ShardedSync::pieces_of(int bucket) const {
  return {pieces_before_[bucket], pieces_before_[bucket + 1] - pieces_before_[bucket]};
}

Buffer ShardedSync::in_bucket(const Buffer& values, int bucket, int64_t piece) const {
  return values.slice({pieces_[piece].begin - setup().buckets[bucket].begin, pieces_[piece].count});
}

Buffer ShardedSync::in_shard(const Buffer& values, int64_t piece) const {
  return values.slice({places_[piece], pieces_[piece].count});
}

}  // namespace synclab
