#include "ps/stale/stale_server.h"

#include <algorithm>
#include <utility>

#include "core/error.h"
#include "device/formats.h"

namespace synclab::ps {
namespace {

// All of a server's work is on one stream, which orders its sums, updates and copies.
constexpr Stream kStream = Stream::communication;

// The gradients of all n workers add up to the batch's mean, so fewer are scaled up to theirs. The
// updates of a step share its rate.
OptimizerOptions for_each_update(OptimizerOptions options, const Policy& policy, int workers) {
  options.learning_rate /= policy.updates_per_step(workers);
  options.gradient_scale *= static_cast<double>(workers) / policy.pushes_per_update(workers);
  return options;
}

}  // namespace

StaleServer::Memory::Memory(Transport& transport, const SyncSetup& setup,
                            const std::optional<ShardRole>& role)
    : parameters(transport.allocate(role ? role->shard.elements() : 0)),
      copies(transport.allocate(
          role ? std::ssize(role->children) * role->depth * role->shard.largest_chunk() : 0,
          answers_of(setup).type)),
      final_model(setup.mixes_precision() ? transport.allocate(parameters.count, ElementType::bf16)
                                          : parameters) {}

StaleServer::StaleServer(Transport& transport, const SyncSetup& setup, const Policy& policy,
                         const ShardRole& role, const Memory& memory)
    : transport_(transport),
      device_(transport.device()),
      policy_(policy),
      pushes_per_step_(setup.workers.size() - policy.backup_workers),
      role_(role),
      shard_(role.shard),
      largest_chunk_(shard_.largest_chunk()),
      optimizer_(device_, for_each_update(*setup.optimizer, policy, setup.workers.size()),
                 shard_.chunks),
      memory_(memory),
      places_(shard_.packed()),
      versions_(shard_.size(), setup.first_step * policy.updates_per_step(setup.workers.size())),
      decoded_(device_.allocate_floats(setup.converts() ? largest_chunk_ : 0)),
      steps_served_(setup.first_step) {
  for (int64_t i = 0; i < shard_.size(); ++i) setup.initialise(shard_.chunks[i], parameters_of(i));
  if (policy.weight) {
    zeros_ = device_.allocate_floats(largest_chunk_);
    weighted_ = device_.allocate_floats(largest_chunk_);
    encoded_ = device_.allocate(setup.converts() ? largest_chunk_ : 0, setup.wire.type);
  }
  const int64_t count = policy.updates_each_push ? memory.copies.count : shard_.elements();
  for (int64_t i = 0; i < policy.open_steps; ++i) {
    sums_.push_back({device_.allocate(count, setup.wire.type), std::vector<int>(shard_.size())});
  }
  for (const int rank : role.children) {
    workers_.push_back({rank, std::ssize(workers_) * role.depth, Window(role.depth),
                        Window(role.depth), versions_});
  }
}

// One worker's push may be what the answers of the others wait for.
void StaleServer::advance() {
  for (int64_t seen = -1; std::exchange(seen, updates_) != updates_;) {
    for (Worker& worker : workers_) advance(worker);
  }
  refuse_deadlock();
}

void StaleServer::refuse_deadlock() const {
  const auto is_stuck = [](const Worker& worker) {
    return worker.is_held || worker.state == Worker::State::gone;
  };
  if (all_have_left() || !std::ranges::all_of(workers_, is_stuck)) return;
  const Worker& held = *std::ranges::find_if(workers_, &Worker::is_held);
  fail(
      "the policy deadlocks: rank {} waits at rank {} after step {}, at version {}, and no worker "
      "is left to push; let may_answer say yes sooner",
      held.rank, transport_.rank(), step_of(held), std::ranges::min(versions_));
}

int64_t StaleServer::oldest_version_of(int rank) const {
  return std::ranges::min(std::ranges::find(workers_, rank, &Worker::rank)->versions);
}

void StaleServer::advance(Worker& worker) {
  while (has_turn(worker)) {
    worker.is_held = false;
    if (worker.state == Worker::State::pushing) take_pushes(worker);
    answer(worker);
    if (worker.answers.finished() < shard_.size()) return;
    worker.state = Worker::State::expected;
  }
}

bool StaleServer::has_turn(Worker& worker) {
  using enum Worker::State;
  if (worker.state == expected) {
    transport_.receive(worker.note, worker.rank, role_.down.note_up(),
                       Buffer::of_one(worker.ticket));
    worker.state = listening;
  }
  if (worker.state == listening && worker.note.done()) {
    worker.state = worker.ticket.turn == Ticket::kNoMoreTurns ? gone : pushing;
    left_ += worker.state == gone ? 1 : 0;
    worker.pushes.reset();
    worker.answers.reset();
    worker.copies = {};
    worker.taken = worker.staleness = 0;
    worker.silent_s = 0;
    mind_the_absent();
  }
  return worker.state == pushing || worker.state == answering;
}

// Under async the others keep this server busy, so no wait would ever notice a worker that is gone.
// A pause of all, as for a checkpoint, counts for little.
void StaleServer::mind_the_absent() {
  Context& context = transport_.context();
  const double now_s = context.now_s();
  const double passed_s =
      std::min(now_s - std::exchange(minded_s_, now_s), context.timeout_s() / 4);
  for (Worker& worker : workers_) {
    if (worker.state == Worker::State::gone || worker.rank == context.rank()) continue;
    worker.silent_s += passed_s;
    if (worker.silent_s > context.timeout_s()) context.time_out("serving", {&worker.rank, 1});
  }
}

// Pushes are added to sums that updates leave at zero, so they can come in any order.
void StaleServer::take_pushes(Worker& worker) {
  if (worker.ticket.is_late != 0) {
    worker.taken = shard_.size();
    worker.state = Worker::State::answering;
    return;
  }
  const int64_t step = step_of(worker);
  const bool is_pooled = policy_.updates_each_push;
  worker.is_held = !is_pooled && shard_.size() > 0 && step >= steps_served_ + policy_.open_steps;
  if (worker.is_held) return;

  const bool is_dropped = worker.ticket.weight == 0;
  for (; worker.taken < (is_dropped ? shard_.size() : worker.pushes.look()); ++worker.taken) {
    const int64_t chunk = worker.taken;
    worker.silent_s = 0;
    const int64_t applied_to = is_pooled ? versions_[chunk] : step;
    worker.staleness = std::max(worker.staleness, applied_to - worker.versions[chunk]);
    if (!is_pooled) {
      ++sums_[step % std::ssize(sums_)].pushes[chunk];
      update_summed_chunks();
    } else if (!is_dropped) {
      update(chunk, sum_for(worker, chunk));
    }
  }
  worker.pushes.advance(is_dropped ? 0 : std::min(shard_.size(), worker.taken + role_.depth),
                        [&](Request& request, int64_t chunk) {
                          transport_.reduce(request, role_.down.push(chunk),
                                            reduction_of(worker, chunk));
                        });
  if (worker.taken < shard_.size()) return;
  worker.state = Worker::State::answering;
  note_arrival(worker);
}

ReduceSpec StaleServer::reduction_of(const Worker& worker, int64_t chunk) {
  const Buffer sum = sum_for(worker, chunk);
  ReduceSpec reduction{.peers = {&worker.rank, 1}, .sum = sum};
  if (worker.ticket.weight == 1) return reduction;
  reduction.result = sum;
  reduction.last_pass = [this, sum, weight = static_cast<float>(worker.ticket.weight)](
                            Stream stream, const auto& terms, const auto& /*outputs*/) {
    const bool converts = sum.type != ElementType::f32;
    const Buffer values = weighted_.slice({0, sum.count});
    const Buffer term = converts ? encoded_.slice({0, sum.count}) : values;
    add_up(device_, stream, {{terms.at[1]}, 1}, {{term.data()}, 1}, sum.count, sum.type);
    if (converts) codec_of(sum.type).decode(device_, stream, term, values);
    device_.launch(stream, kernels::ScaledDifference{values.floats(), zeros_.floats(),
                                                     values.floats(), weight, sum.count});
    if (converts) codec_of(sum.type).encode(device_, stream, values, term, {});
    add_up(device_, stream, {{sum.data(), term.data()}, 2}, {{sum.data()}, 1}, sum.count, sum.type);
  };
  return reduction;
}

void StaleServer::answer(Worker& worker) {
  int64_t allowed = worker.copies.finished(device_);
  const int64_t most = std::min(worker.taken, worker.answers.look() + role_.depth);
  while (allowed < most &&
         policy_.answers({worker.rank, worker.ticket.next_step, versions_[allowed]}))
    ++allowed;
  if (worker.state == Worker::State::answering) worker.is_held = allowed < most;
  worker.copies.advance(device_, kStream, allowed, [&](int64_t chunk) {
    convert(device_, kStream, parameters_of(chunk), slot(memory_.copies, worker, chunk));
    worker.versions[chunk] = versions_[chunk];
    worker.silent_s = 0;
  });
  worker.answers.advance(worker.copies.finished(device_), [&](Request& request, int64_t chunk) {
    transport_.send(request, worker.rank, role_.down.pull(chunk),
                    slot(memory_.copies, worker, chunk));
  });
}

// A step's updates wait for the last of the step before, whose norm is then still there to be read.
void StaleServer::update_summed_chunks() {
  Sums& sums = sums_[steps_served_ % std::ssize(sums_)];
  for (; updated_ < shard_.size() && sums.pushes[updated_] == pushes_per_step_; ++updated_) {
    sums.pushes[updated_] = 0;
    update(updated_, sums.values.slice(places_[updated_]));
  }
}

void StaleServer::update(int64_t chunk, const Buffer& sum) {
  const Buffer gradient = sum.type == ElementType::f32 ? sum : decoded_.slice({0, sum.count});
  transport_.spans().serving([&] {
    if (sum.type != ElementType::f32) codec_of(sum.type).decode(device_, kStream, sum, gradient);
    optimizer_.begin_step(versions_[chunk]++);
    optimizer_.update(kStream, chunk, gradient, parameters_of(chunk));
    add_up(device_, kStream, {}, {{sum.data()}, 1}, sum.count, sum.type);
  });
  ++updates_;
}

// From a pool, steps end in any order, and their squares only tell that the updates are finite.
void StaleServer::note_arrival(const Worker& worker) {
  const bool is_pooled = policy_.updates_each_push;
  OpenStep& open = open_steps_[step_of(worker)];
  open.step = step_of(worker);
  if (worker.ticket.weight > 0) open.pushes.push_back({worker.rank, worker.staleness});
  if (++open.arrivals == pushes_per_step_ && is_pooled) open.squares = optimizer_.squares(kStream);
  while (open_steps_.contains(steps_served_) &&
         open_steps_[steps_served_].arrivals == pushes_per_step_) {
    served_.push_back(std::move(open_steps_.extract(steps_served_++).mapped()));
    if (is_pooled) continue;
    const double scale = static_cast<double>(workers_.size()) / pushes_per_step_;
    served_.back().squares = scale * scale * optimizer_.squares(kStream);
    updated_ = 0;
    update_summed_chunks();
  }
}

Buffer StaleServer::slot(const Buffer& slots, const Worker& worker, int64_t chunk) const {
  return slots.slice(
      {(worker.first_slot + chunk % role_.depth) * largest_chunk_, shard_.chunks[chunk].count});
}

Buffer StaleServer::sum_for(const Worker& worker, int64_t chunk) const {
  const Buffer& sums = sums_[step_of(worker) % std::ssize(sums_)].values;
  if (policy_.updates_each_push) return slot(sums, worker, chunk);
  return sums.slice(places_[chunk]);
}

void StaleServer::make_final_model() {
  if (memory_.final_model.type != memory_.parameters.type)
    convert(device_, kStream, memory_.parameters, memory_.final_model);
}

}  // namespace synclab::ps
