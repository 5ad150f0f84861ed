#include "sync/diloco.h"

#include <algorithm>
#include <cstring>

#include "core/error.h"

namespace synclab {
namespace {

// The share of its own parameters that an island keeps when a delayed sync ends, as in the paper.
constexpr float kKeptAfterDelay = 0.5F;

// A sum between islands runs beside those inside, so it takes one of the library's channels.
Channel channel_between(Channel inside) {
  return static_cast<Channel>(static_cast<int>(inside) - static_cast<int>(Channel::gradients) +
                              static_cast<int>(Channel::activations) + 1);
}

int64_t count_of(const std::vector<Range>& parts) {
  int64_t count = 0;
  for (const Range& part : parts) count += part.count;
  return count;
}

// The whole rows that `parts` have of each tensor, placed as they lie end to end.
std::vector<Tensor> shapes_in(const std::vector<Range>& parts, std::span<const Tensor> tensors) {
  std::vector<Tensor> shapes;
  const std::vector<Tensor> matrices = unstacked(tensors);
  int64_t place = 0;
  for (const Range& part : parts) {
    for (const Tensor& tensor : matrices) {
      const Range some = tensor.range.overlap(part);
      const int64_t columns = std::max<int64_t>(1, tensor.columns);
      const int64_t skipped = round_up(some.begin - tensor.range.begin, columns);
      const int64_t first = tensor.range.begin + skipped;
      if (some.count == 0 || first + columns > some.end()) continue;
      shapes.push_back(
          {.range = {place + first - part.begin, (some.end() - first) / columns * columns},
           .columns = columns,
           .origin = tensor.origin + skipped});
    }
    place += part.count;
  }
  return shapes;
}

}  // namespace

// Fragment f is due f / fragments of the way through each period.
std::optional<int> DilocoOptions::fragment_due(int64_t done) const {
  const int64_t fragment = ceil_div(done % period * fragments, period);
  if (done <= 0 || fragment * period / fragments != done % period) return std::nullopt;
  return static_cast<int>(fragment);
}

std::optional<int> DilocoOptions::fragment_away(int64_t done) const {
  const auto latest = static_cast<int>(ceil_div(done % period * fragments, period)) - 1;
  const int64_t since = done % period - latest * period / fragments;
  if (latest < 0 || since >= delay || since == done) return std::nullopt;
  return latest;
}

Diloco::Diloco(Transport& transport, GradientSync& inner, const Setup& setup)
    : transport_(transport),
      inner_(inner),
      options_(setup.options),
      share_(static_cast<float>(setup.share)),
      island_size_(setup.islands[0].size()),
      masters_(inner.state().pieces) {
  if (inner.setup().zero > 0) agree_on_shards(setup.islands);
  const int me = inner.worker_index();
  const Range all{0, count_of(inner.setup().buckets)};
  int64_t count = 0;
  int64_t largest = 0;
  for (int i = 0; i < options_.fragments; ++i) {
    Fragment& fragment = fragments_.emplace_back(Fragment{all.part(i, options_.fragments)});
    if (me >= 0) fragment.mine = parts_of(me, fragment.range);
    count += count_of(fragment.mine);
    largest = std::max(largest, count_of(fragment.mine));
  }
  shared_ = transport.allocate(count);
  change_ = transport.allocate(largest);
  wire_ = allocate_wire(transport, setup.compression.is_on() ? 0 : largest, setup.wire);

  // All ranks make as many sums. Dedicated servers must have that of every worker of an island.
  const bool only_serves = setup.servers_apart.contains(transport.rank());
  const Range workers =
      setup.servers_apart.size() > 0 ? Range{0, island_size_} : Range{std::max(0, me), 1};
  int64_t place = 0;
  for (Fragment& fragment : fragments_) {
    fragment.shared = shared_.slice({place, count_of(fragment.mine)});
    place += fragment.shared.count;
    for (auto worker = static_cast<int>(workers.begin); worker < workers.end(); ++worker) {
      auto sum = setup.make_between(sum_of(setup, worker, fragment, worker == me));
      if (worker == me || only_serves) fragment.sums.push_back(std::move(sum));
    }
    if (island_size_ == 1 || inner.setup().zero == 3) continue;
    fragment.hand_round = setup.make_inside({.workers = inner.setup().workers,
                                             .buckets = {{0, fragment.range.count}},
                                             .gradients = room_for(fragment.range),
                                             .channel = inner.setup().channel});
  }
}

void Diloco::agree_on_shards(const std::vector<Group>& islands) {
  std::string mine;
  for (const PieceState& piece : masters_)
    mine.append(reinterpret_cast<const char*>(&piece.range), sizeof(Range));
  const Gathered all = transport_.context().all_gather(mine, "comparing the islands' shards");
  for (int worker = 0; worker < island_size_; ++worker) {
    const std::string& first = all[islands[0][worker]];
    if (std::ranges::any_of(islands,
                            [&](const Group& other) { return all[other[worker]] != first; })) {
      refuse(
          "the islands lie differently on their nodes, so ZeRO would shard them differently; "
          "choose "
          "--islands so that each has whole nodes");
    }
    std::vector<Range>& shard = shards_.emplace_back(first.size() / sizeof(Range));
    first.copy(reinterpret_cast<char*>(shard.data()), first.size());
  }
}

std::vector<Range> Diloco::parts_of(int worker, Range fragment) const {
  if (shards_.empty()) return {fragment.part(worker, island_size_)};
  std::vector<Range> parts;
  for (const Range& piece : shards_[worker]) {
    if (const Range part = piece.overlap(fragment); part.count > 0) parts.push_back(part);
  }
  return parts;
}

SyncSetup Diloco::sum_of(const Setup& setup, int worker, const Fragment& fragment, bool is_mine) {
  std::vector<int> counterparts;
  counterparts.reserve(setup.islands.size());
  for (const Group& island : setup.islands) counterparts.push_back(island[worker]);
  const std::vector<Range> parts = parts_of(worker, fragment.range);
  const Range all{0, count_of(parts)};
  const Range held{0, is_mine ? all.count : 0};
  const auto initialise = [parts, of_model = inner_.setup().initialise](Range range,
                                                                        const Buffer& values) {
    int64_t place = 0;
    for (const Range& part : parts) {
      const Range some = Range{place, part.count}.overlap(range);
      if (some.count > 0)
        of_model({part.begin + some.begin - place, some.count},
                 values.slice({some.begin - range.begin, some.count}));
      place += part.count;
    }
  };
  initialise(held, fragment.shared);
  const bool needs_shapes = setup.compression.powersgd_rank > 0;
  return {.workers = Group(counterparts),
          .buckets = {all},
          .tensors = needs_shapes ? shapes_.emplace_back(shapes_in(parts, inner_.setup().tensors))
                                  : std::span<const Tensor>(),
          .gradients = change_.slice(held),
          .parameters = fragment.shared.slice(held),
          .wire = wire_.slice(held.overlap({0, wire_.count})),
          .optimizer = OptimizerOptions{.learning_rate = options_.outer_lr,
                                        .momentum = options_.outer_momentum},
          .initialise = initialise,
          .channel = channel_between(inner_.setup().channel),
          .is_made_by_all = false,
          .compression = setup.compression};
}

// Without ZeRO the gradients have room for master weights, and are not in use between steps.
Buffer Diloco::room_for(Range fragment) const {
  if (!inner_.is_worker()) return {};
  return (inner_.setup().zero == 0 ? inner_.setup().gradients : inner_.all_parameters())
      .slice(fragment);
}

template <class Visit>
void Diloco::for_each_master(Range range, Visit visit) const {
  for (const PieceState& piece : masters_) {
    const Range some = piece.range.overlap(range);
    if (some.count > 0)
      visit(piece.parameters.slice({some.begin - piece.range.begin, some.count}), some);
  }
}

template <class Visit>
void Diloco::for_each_part(const Fragment& fragment, Visit visit) const {
  int64_t place = 0;
  for (const Range& part : fragment.mine) {
    for_each_master(part, [&](const Buffer& weights, Range some) {
      visit(weights, place + some.begin - part.begin);
    });
    place += part.count;
  }
}

std::span<const std::unique_ptr<GradientSync>> Diloco::open() const {
  if (!summing_) return {};
  return fragments_[*summing_].sums;
}

// A delayed sync begins with the next step, so that there is a moment between two at which none is
// under way.
void Diloco::begin_step(int64_t step) {
  if (const auto due = options_.fragment_due(step); due && options_.delay > 0) start(*due, step);
}

void Diloco::start_after(int64_t step) {
  if (const auto due = options_.fragment_due(step + 1); due && options_.delay == 0)
    start(*due, step);
}

void Diloco::finish_after(int64_t step) {
  const std::optional<int> due = options_.fragment_due(step + 1 - options_.delay);
  if (!due) return;
  settle();
  merge(*due, options_.delay > 0 ? kKeptAfterDelay : 0);
}

void Diloco::start(int fragment, int64_t step) {
  const Fragment& part = fragments_[fragment];
  inner_.updates().time([&] {
    for_each_part(part, [&](const Buffer& weights, int64_t place) {
      transport_.device().launch(
          Stream::compute,
          kernels::ScaledDifference{part.shared.floats() + place, weights.floats(),
                                    change_.floats() + place, share_, weights.count});
    });
  });
  for (const auto& sum : part.sums) {
    sum->begin_step(step);
    if (sum->is_worker()) sum->release_gradients(0, true);
  }
  summing_ = fragment;
}

void Diloco::settle() {
  for (const auto& sum : open()) {
    sum->finish_step();
    if (sum->is_worker()) ended_ = sum.get();
  }
  summing_.reset();
}

void Diloco::merge(int fragment, float kept) {
  if (!inner_.is_worker()) return;
  const Fragment& part = fragments_[fragment];
  inner_.updates().time([&] {
    for_each_part(part, [&](const Buffer& weights, int64_t place) {
      transport_.device().launch(
          Stream::compute, kernels::WeightedSum{weights.floats(), part.shared.floats() + place,
                                                weights.floats(), kept, 1 - kept, weights.count});
    });
  });
  if (inner_.setup().zero < 3) hand_round(part);
}

// As a sum of each worker's parts and zeros, since every backend has a sum.
void Diloco::hand_round(const Fragment& fragment) {
  Device& device = transport_.device();
  const Buffer room = room_for(fragment.range);
  const auto in_room = [&](Range some) {
    return room.slice({some.begin - fragment.range.begin, some.count});
  };
  inner_.updates().time([&] {
    if (fragment.hand_round)
      add_up(device, Stream::compute, {}, {{room.data()}, 1}, room.count, room.type);
    for (const Range& part : fragment.mine) {
      for_each_master(part, [&](const Buffer& weights, Range some) {
        copy_floats(device, Stream::compute, weights, in_room(some));
      });
    }
  });
  if (GradientSync* sum = fragment.hand_round.get()) {
    sum->begin_step(transport_.context().step());
    sum->release_gradients(0, true);
    transport_.spans().during({Activity::wait, "share"}, [&] { sum->finish_step(); });
  }
  if (inner_.setup().zero > 0) return;
  inner_.updates().time([&] {
    for_each_master(fragment.range, [&](const Buffer& weights, Range some) {
      copy_floats(device, Stream::compute, in_room(some), weights);
    });
    if (inner_.setup().mixes_precision())
      convert(device, Stream::compute, room, inner_.all_parameters().slice(fragment.range));
  });
}

void Diloco::close() {
  const int64_t steps = inner_.setup().steps;
  if (const std::optional<int> away = options_.fragment_away(steps)) merge(*away, kKeptAfterDelay);
  for (int fragment = 0; fragment < options_.fragments; ++fragment) {
    if (options_.delay == 0 && options_.fragment_due(steps) == fragment) continue;
    start(fragment, steps);
    settle();
    merge(fragment, 0);
  }
}

double Diloco::take_update_s() {
  double seconds = 0;
  for (const Fragment& fragment : fragments_) {
    for (const auto& sum : fragment.sums) seconds += sum->updates().take_s();
  }
  return seconds;
}

double Diloco::take_encode_s() {
  double seconds = 0;
  for (const Fragment& fragment : fragments_) {
    for (const auto& sum : fragment.sums) seconds += sum->take_encode_s();
  }
  return seconds;
}

// An island's parameters are its own, too.
std::vector<Buffer> Diloco::own_state() const {
  std::vector<Buffer> all{shared_};
  const Buffer working = inner_.is_worker() ? inner_.all_parameters() : Buffer{};
  all.push_back(working);
  for (const PieceState& piece : masters_) {
    if (piece.parameters.base != working.base) all.push_back(piece.parameters);
  }
  for (const Fragment& fragment : fragments_) {
    for (const auto& sum : fragment.sums) {
      std::ranges::copy(sum->own_state(), std::back_inserter(all));
      for (const PieceState& piece : sum->state().pieces) {
        if (piece.parameters.base != shared_.base) all.push_back(piece.parameters);
        all.push_back(piece.mean);
      }
    }
  }
  return all;
}

}  // namespace synclab
