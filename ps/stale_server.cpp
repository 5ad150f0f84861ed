#include "ps/stale_server.h"

#include <utility>

#include "device/formats.h"

namespace synclab::ps {
namespace {

// All of a server's work is on one stream, which orders its sums, updates and copies.
constexpr Stream kStream = Stream::communication;

// Under async a step is n updates, each by one worker's mean gradient at 1/n of the rate.
OptimizerOptions for_each_update(OptimizerOptions options, const Consistency& consistency,
                                 int workers) {
  const int updates = consistency.updates_per_step(workers);
  options.learning_rate /= updates;
  options.gradient_scale *= updates;
  return options;
}

}  // namespace

StaleServer::Memory::Memory(Transport& transport, const SyncSetup& setup,
                            const std::optional<Duty>& duty)
    : parameters(transport.allocate(duty ? duty->shard.elements() : 0)),
      copies(transport.allocate(
          duty ? std::ssize(duty->children) * duty->lanes * duty->shard.largest_chunk() : 0,
          answers_of(setup).type)),
      final_model(setup.mixes_precision() ? transport.allocate(parameters.count, ElementType::bf16)
                                          : parameters) {}

StaleServer::StaleServer(Transport& transport, const SyncSetup& setup,
                         const Consistency& consistency, const Duty& duty, const Memory& memory)
    : transport_(transport),
      device_(transport.device()),
      consistency_(consistency),
      duty_(duty),
      shard_(duty.shard),
      largest_chunk_(shard_.largest_chunk()),
      optimizer_(device_, for_each_update(*setup.optimizer, consistency, setup.workers.size()),
                 shard_.chunks),
      parameters_(memory.parameters),
      versions_(shard_.size(),
                setup.first_step * consistency.updates_per_step(setup.workers.size())),
      copies_(memory.copies),
      final_model_(memory.final_model),
      decoded_(device_.allocate_floats(setup.converts() ? largest_chunk_ : 0)),
      steps_served_(setup.first_step) {
  int64_t owned = 0;
  for (const Range& chunk : shard_.chunks) {
    places_.push_back(owned);
    setup.initialise(chunk, parameters_.slice({owned, chunk.count}));
    owned += chunk.count;
  }
  for (int64_t i = 0; i <= consistency.staleness; ++i) {
    sums_.push_back(
        {device_.allocate(consistency.is_async() ? copies_.count : owned, setup.wire.type),
         std::vector<int>(shard_.size())});
  }
  for (const int rank : duty.children) {
    visitors_.push_back({rank, std::ssize(visitors_) * duty.lanes, Window(duty.lanes),
                         Window(duty.lanes), versions_});
  }
}

// One visitor's push may be what the answers of the others wait for.
void StaleServer::advance() {
  for (int64_t seen = -1; std::exchange(seen, updates_) != updates_;) {
    for (Visitor& visitor : visitors_) advance(visitor);
  }
}

void StaleServer::advance(Visitor& visitor) {
  while (has_turn(visitor)) {
    take_pushes(visitor);
    answer(visitor);
    if (visitor.answers.finished() < shard_.size()) return;
    visitor.state = Visitor::State::expected;
  }
}

bool StaleServer::has_turn(Visitor& visitor) {
  using enum Visitor::State;
  if (visitor.state == expected) {
    transport_.receive(visitor.note, visitor.rank, duty_.down.note_up(),
                       Buffer::of_one(visitor.turn));
    visitor.state = listening;
  }
  if (visitor.state == listening && visitor.note.done()) {
    visitor.state = visitor.turn == kNoMoreTurns ? gone : pushing;
    left_ += visitor.state == gone ? 1 : 0;
    visitor.pushes.reset();
    visitor.answers.reset();
    visitor.copies = {};
    visitor.taken = visitor.staleness = 0;
    visitor.silent_s = 0;
    mind_the_absent();
  }
  return visitor.state == pushing || visitor.state == answering;
}

// Under async the others keep this server busy, so no wait would ever notice a worker that is gone.
// A pause of all, as for a checkpoint, counts for little.
void StaleServer::mind_the_absent() {
  Context& context = transport_.context();
  const double now_s = context.now_s();
  const double passed_s =
      std::min(now_s - std::exchange(minded_s_, now_s), context.timeout_s() / 4);
  for (Visitor& visitor : visitors_) {
    if (visitor.state == Visitor::State::gone || visitor.rank == context.rank()) continue;
    visitor.silent_s += passed_s;
    if (visitor.silent_s > context.timeout_s()) context.time_out("serving", {&visitor.rank, 1});
  }
}

// Pushes are added to sums that updates leave at zero, so they can come in any order.
void StaleServer::take_pushes(Visitor& visitor) {
  const int64_t step = step_of(visitor);
  const int needed = consistency_.pushes_per_update(static_cast<int>(visitors_.size()));
  for (; visitor.taken < visitor.pushes.look(); ++visitor.taken) {
    const int64_t chunk = visitor.taken;
    visitor.silent_s = 0;
    const int64_t applied_to = consistency_.is_async() ? versions_[chunk] : step;
    visitor.staleness = std::max(visitor.staleness, applied_to - visitor.versions[chunk]);
    int& pushes = sums_[step % std::ssize(sums_)].pushes[chunk];
    pushes = (pushes + 1) % needed;
    if (pushes == 0) update(chunk, sum_for(visitor, chunk));
  }
  visitor.pushes.advance(
      std::min(shard_.size(), visitor.taken + duty_.lanes), [&](Request& request, int64_t chunk) {
        transport_.receive_reduce(request, duty_.down.push(chunk),
                                  {.peers = {&visitor.rank, 1}, .sum = sum_for(visitor, chunk)});
      });
  if (visitor.taken < shard_.size() || visitor.state != Visitor::State::pushing) return;
  visitor.state = Visitor::State::answering;
  note_arrival(visitor);
}

void StaleServer::answer(Visitor& visitor) {
  int64_t allowed = visitor.copies.finished(device_);
  const int64_t most = std::min(visitor.taken, visitor.answers.look() + duty_.lanes);
  while (allowed < most && consistency_.may_answer(step_of(visitor), versions_[allowed])) ++allowed;
  visitor.copies.advance(device_, kStream, allowed, [&](int64_t chunk) {
    convert(device_, kStream, parameters_of(chunk), slot(copies_, visitor, chunk));
    visitor.versions[chunk] = versions_[chunk];
    visitor.silent_s = 0;
  });
  visitor.answers.advance(visitor.copies.finished(device_), [&](Request& request, int64_t chunk) {
    transport_.send(request, visitor.rank, duty_.down.pull(chunk), slot(copies_, visitor, chunk));
  });
}

void StaleServer::update(int64_t chunk, const Buffer& sum) {
  const Buffer gradient = sum.type == ElementType::f32 ? sum : decoded_.slice({0, sum.count});
  if (sum.type != ElementType::f32) convert(device_, kStream, sum, gradient);
  optimizer_.begin_step(versions_[chunk]++);
  optimizer_.update(kStream, chunk, gradient, parameters_of(chunk));
  add_up(device_, kStream, {}, {{sum.data()}, 1}, sum.count, sum.type);
  ++updates_;
}

// Under ssp the step's last push has just been applied, and no later one can have been.
void StaleServer::note_arrival(const Visitor& visitor) {
  ServedStep& open = open_steps_[step_of(visitor)];
  open.step = step_of(visitor);
  open.pushes.push_back({visitor.rank, visitor.staleness});
  if (open.pushes.size() == visitors_.size()) open.squares = optimizer_.squares(kStream);
  while (open_steps_.contains(steps_served_) &&
         open_steps_[steps_served_].pushes.size() == visitors_.size()) {
    served_.push_back(std::move(open_steps_.extract(steps_served_++).mapped()));
  }
}

Buffer StaleServer::slot(const Buffer& slots, const Visitor& visitor, int64_t chunk) const {
  return slots.slice(
      {(visitor.first_slot + chunk % duty_.lanes) * largest_chunk_, shard_.chunks[chunk].count});
}

// A worker may push step t only once step t - staleness - 1 is applied, so that one's sums are
// free.
Buffer StaleServer::sum_for(const Visitor& visitor, int64_t chunk) const {
  const Buffer& sums = sums_[step_of(visitor) % std::ssize(sums_)].values;
  if (consistency_.is_async()) return slot(sums, visitor, chunk);
  return sums.slice({places_[chunk], shard_.chunks[chunk].count});
}

void StaleServer::make_final_model() {
  if (final_model_.type != parameters_.type) convert(device_, kStream, parameters_, final_model_);
}

Buffer StaleServer::parameters_of(int64_t chunk) const {
  return parameters_.slice({places_[chunk], shard_.chunks[chunk].count});
}

}  // namespace synclab::ps
