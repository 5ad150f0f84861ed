#include "sync/sharded_sync.h"

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "device/formats.h"

namespace synclab {

std::vector<Range> ShardedSync::wire_buckets(const SyncSetup& setup) {
  if (!is_block(setup.wire.type)) return setup.buckets;
  std::vector<Range> ranges;
  ranges.reserve(setup.buckets.size());
  for (const Range& bucket : setup.buckets)
    ranges.push_back(
        {ranges.empty() ? 0 : ranges.back().end(), setup.codec().elements_for(bucket.count)});
  return ranges;
}

ShardedSync::Side::Side(Transport& transport, const SyncSetup& setup, bool take_turns,
                        ElementType type, ElementType format, std::unique_ptr<AllReduce> collective)
    : room(setup.buckets, take_turns),
      wire_ranges(wire_buckets(setup)),
      wire_room(wire_ranges, take_turns),
      values(transport.allocate(setup.workers.contains(transport.rank()) ? room.count() : 0, type)),
      wire(format == type ? values
                          : transport.allocate(values.count > 0 ? wire_room.count() : 0, format)),
      queue(std::move(collective), setup.channel),
      latest(setup.buckets.size(), -1) {}

ShardedSync::ShardedSync(Transport& transport, SyncSetup given,
                         std::unique_ptr<AllReduce> reduce_scatter,
                         std::unique_ptr<AllReduce> all_gather)
    : GradientSync(transport, std::move(given)),
      scatters_(transport, setup(), setup().zero >= 2, ElementType::f32, setup().wire.type,
                std::move(reduce_scatter)),
      gathers_(transport, setup(), setup().zero >= 3, setup().parameters.type,
               gathered_in(setup().wire.type, setup().parameters.type), std::move(all_gather)),
      control_(transport),
      encoding_(transport, Activity::encode) {
  if (!is_worker()) return;
  int64_t owned = 0;
  for (int bucket = 0; bucket < buckets(); ++bucket) {
    const std::vector<Range> mine = scatters_.queue.collective().owned(scatters_.wire_of(bucket));
    if (mine != gathers_.queue.collective().owned(gathers_.wire_of(bucket)))
      throw std::logic_error("a reduce-scatter and its all-gather have different owners");
    pieces_before_.push_back(std::ssize(pieces_));
    const int64_t size = setup().codec().values_an_element();
    for (const Range& elements : mine) {
      const Range range = Range{elements.begin * size, elements.count * size}.overlap(
          {0, setup().buckets[bucket].count});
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
  if (!is_block(setup().wire.type)) round_if_resumed(gathers_.values, gathers_.wire);
}

void ShardedSync::on_begin_step() {
  for (Side* side : {&scatters_, &gathers_}) {
    side->queue.begin_step();
    side->operations.clear();
    std::ranges::fill(side->latest, -1);
    side->ready = side->seen = 0;
  }
  has_sum_.assign(buckets(), false);
  squares_.reset();
  queued_squares_ = nullptr;
  is_clipped_ = false;
  if (optimizer_) optimizer_->begin_step(step());
}

template <class Done>
void ShardedSync::await(Side& side, Done done) {
  if (!is_stream_ordered() && !done()) return wait_until(done);
  while (!done()) end(side, side.queue.join(transport().device()));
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
  await(gathers_, [&] { return !is_away(bucket); });
  return gathers_.values_of(bucket);
}

Buffer ShardedSync::acquire_gradients(int bucket) {
  await(scatters_, [&] { return scatters_.is_free(bucket); });
  return scatters_.values_of(bucket);
}

void ShardedSync::release_gradients(int bucket, bool last_micro_batch) {
  if (!last_micro_batch && keeps_gradients()) return;
  if (setup().converts())
    code([&] { encode(bucket, scatters_.values_of(bucket), scatters_.wire_of(bucket)); });
  enqueue(scatters_, bucket, Phase::backward, last_micro_batch);
  progress();
  // Nobody looks at a stream, so updates and all-gathers follow the sums at a fixed distance.
  constexpr int kMostOpen = 2;
  if (is_stream_ordered())
    await(scatters_, [&] { return scatters_.queue.size() - scatters_.queue.ended() <= kMostOpen; });
}

const double* ShardedSync::queue_measure() {
  if (queued_squares_ != nullptr) return queued_squares_;
  await(scatters_, [&] { return !scatters_.is_busy(); });
  queued_squares_ = optimizer_->queue_squares();
  queued_ = transport().device().record(Stream::compute);
  return queued_squares_;
}

void ShardedSync::queue_finish(const double* all_squares) {
  if (setup().clips()) {
    optimizer_->clip_on_device(all_squares);
    update_clipped();
  }
  await(gathers_, [&] { return !gathers_.is_busy(); });
  queued_ = transport().device().record(Stream::compute);
}

double ShardedSync::measure() {
  if (!is_worker()) return 0;
  if (!squares_) {
    queue_measure();
    wait_until([&] { return transport().device().reached(queued_); });
    squares_ = optimizer_->queued_squares();
  }
  return *squares_;
}

double ShardedSync::on_finish_step(std::optional<double> all_squares) {
  const double share = measure();
  if (is_worker() && setup().clips() && !is_clipped_) {
    if (!all_squares)
      all_squares = control_.sum(setup().workers, share, "summing the gradient norm");
    optimizer_->clip_by(*all_squares);
    update_clipped();
  }
  await(gathers_, [&] { return !gathers_.is_busy(); });
  wait_until([&] { return !scatters_.is_open() && !gathers_.is_open(); });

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
  return side.is_open() ? side.operations[side.seen].times.bucket : 0;
}

void ShardedSync::enqueue(Side& side, int bucket, Phase phase, bool is_last) {
  side.latest[side.room.slot_of(bucket)] = static_cast<int>(side.operations.size());
  const char* operation = side.queue.collective().operation();
  side.operations.push_back(
      {{.bucket = bucket, .operation = operation, .phase = phase}, Stamp(transport()), is_last});
  if (is_stream_ordered())
    side.queue.enqueue(side.wire_of(bucket), side.operations.back().queued.event());
}

void ShardedSync::advance(Side& side) {
  Device& device = transport().device();
  for (; side.ready < std::ssize(side.operations); ++side.ready) {
    Operation& operation = side.operations[side.ready];
    if (!device.reached(operation.queued.event())) break;
    operation.times.ready_s = operation.queued.time_s(device);
    operation.range = device.begin_range(operation.times.operation, operation.times.bucket);
  }
  const auto see_end = [&](std::optional<double> end_s) {
    Operation& operation = side.operations[side.seen++];
    operation.times.end_s = end_s.value_or(transport().context().now_s());
    operation.times.choice = side.queue.collective().choice();
    device.end_range(operation.range);
  };
  if (is_stream_ordered()) {
    side.queue.check_for_failure();
    while (side.seen < std::min(side.ready, side.queue.ended()) &&
           device.reached(side.queue.end_of(side.seen)))
      see_end(device.time_of(side.queue.end_of(side.seen)));
    return;
  }
  side.queue.advance(
      side.ready, [&](int i) { return side.wire_of(side.operations[i].times.bucket); },
      [&](int i) {
        see_end(std::nullopt);
        end(side, i);
      });
}

void ShardedSync::advance() {
  advance(scatters_);
  advance(gathers_);
}

// Queues what follows from an operation's result.
void ShardedSync::end(Side& side, int number) {
  const int bucket = side.operations[number].times.bucket;
  if (&side == &scatters_) return take_sum(bucket, side.operations[number].is_last);
  if (side.wire.type != side.values.type)
    convert(transport().device(), Stream::compute, gathered_values(bucket), side.values_of(bucket));
}

bool ShardedSync::is_resident(int bucket) const {
  if (setup().zero < 3) return true;
  const int latest = gathers_.latest[gathers_.room.slot_of(bucket)];
  return latest >= 0 && gathers_.operations[latest].times.bucket == bucket;
}

void ShardedSync::fetch(int bucket) {
  if (is_resident(bucket)) return;
  await(gathers_, [&] { return gathers_.is_free(bucket); });
  gather(bucket);
  progress();
}

// On the compute stream, which orders this after the last use of what the slot held.
void ShardedSync::gather(int bucket) {
  const bool is_written =
      setup().zero < 3 && gathered_values(bucket).type == ElementType::bf16;  // by update()
  for (int64_t i = pieces_of(bucket).begin; !is_written && i < pieces_of(bucket).end(); ++i) {
    convert(transport().device(), Stream::compute, in_shard(master_, i),
            in_bucket(gathered_values(bucket), bucket, i));
  }
  enqueue(gathers_, bucket, setup().zero < 3 ? Phase::backward : phase_, false);
}

void ShardedSync::take_sum(int bucket, bool is_last) {
  Device& device = transport().device();
  const bool updates_now = is_last && !setup().clips();
  updates().time([&] {
    for (int64_t i = pieces_of(bucket).begin; i < pieces_of(bucket).end(); ++i) {
      Buffer sum = in_bucket(scatters_.values_of(bucket), bucket, i);
      if (setup().converts()) {
        const Codec& codec = setup().codec();
        const Range elements{codec.elements_for(pieces_[i].begin - setup().buckets[bucket].begin),
                             codec.elements_for(sum.count)};
        code([&] {
          codec.decode(device, Stream::compute, scatters_.wire_of(bucket).slice(elements), sum);
        });
      }
      if (sums_.count > 0) {
        const float* latest = sum.floats();
        sum = in_shard(sums_, i);
        device.launch(Stream::compute,
                      kernels::Sum{{{latest, sum.floats()}, has_sum_[bucket] ? 2 : 1},
                                   {{sum.floats()}, 1},
                                   sum.count});
      }
      if (updates_now) update(bucket, i, sum);
      if (is_last && setup().clips()) optimizer_->measure(Stream::compute, i, sum);
    }
  });
  has_sum_[bucket] = true;
  if (updates_now && setup().zero < 3) gather(bucket);
}

void ShardedSync::update(int bucket, int64_t piece, const Buffer& sum) {
  optimizer_->update(
      Stream::compute, piece, sum, in_shard(master_, piece),
      setup().zero < 3 ? in_bucket(gathered_values(bucket), bucket, piece) : Buffer{});
}

void ShardedSync::update_clipped() {
  for (int bucket = 0; bucket < buckets(); ++bucket) {
    updates().time([&] {
      for (int64_t i = pieces_of(bucket).begin; i < pieces_of(bucket).end(); ++i)
        update(bucket, i, in_shard(sums_, i));
    });
    if (setup().zero < 3) gather(bucket);
    progress();
  }
  is_clipped_ = true;
}

Buffer ShardedSync::gathered_values(int bucket) const {
  return gathers_.wire_of(bucket)
      .as_type(gathered_as(setup().wire.type, setup().parameters.type))
      .slice({0, setup().buckets[bucket].count});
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
