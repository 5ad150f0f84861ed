#include "ps/stale.h"

#include <algorithm>
#include <utility>

namespace synclab::ps {
namespace {

// There are no delegates here, so all blocks of tags but the first are free.
constexpr Tags kDealing{.block = 1};

}  // namespace

Stale::Stale(Transport& transport, SyncSetup setup, const Options& options, int64_t chunk_bytes)
    : ParameterServer(transport, std::move(setup), options, chunk_bytes),
      notes_(roles().pushing.size()) {
  const std::optional<ShardRole>& role = roles().serving;
  const StaleServer::Memory memory(transport, this->setup(), role);
  if (role) server_.emplace(transport, this->setup(), options.consistency, *role, memory);
  if (options.consistency.is_async() && roles().servers[0] == transport.rank()) {
    askers_.resize(this->setup().workers.size());
  }
}

Rhythm Stale::rhythm() const {
  const Consistency& consistency = options().consistency;
  return {.lag = consistency.is_async() ? Rhythm::kNever : consistency.staleness,
          .servers_apart = roles().servers.size(),
          .has_batch_gradient = !consistency.is_async()};
}

std::optional<Turn> Stale::next_turn() {
  const int workers = setup().workers.size();
  const int64_t next = turns_taken_++ * workers + std::max(0, worker_index());
  wait_until([&] { return std::ranges::all_of(notes_, &Request::done); });
  turn_ = is_worker() && options().consistency.is_async() ? draw() : next;
  if (turn_ >= all_turns()) turn_ = kNoMoreTurns;
  for (size_t i = 0; i < notes_.size(); ++i) {
    const ShardRole& role = roles().pushing[i];
    transport().send(notes_[i], role.parent, role.up.note_up(), Buffer::of_one(turn_));
  }
  if (turn_ != kNoMoreTurns) return Turn{turn_ / workers, static_cast<int>(turn_ % workers)};

  wait_until([&] {
    return std::ranges::all_of(notes_, &Request::done) && (!server_ || server_->all_have_left()) &&
           std::ranges::all_of(askers_, [](const Asker& asker) { return asker.request.done(); });
  });
  share_final_model();
  return std::nullopt;
}

// Each worker has the version of its own last pull. This is part of no step, so it is not counted.
void Stale::share_final_model() {
  constexpr Tag kTag{Channel::calibration, 1};
  if (server_) server_->make_final_model();
  transport().device().synchronize(Stream::compute);
  transport().device().synchronize(Stream::communication);
  Window sends(transport().pipeline_depth());
  std::vector<Window> receives(roles().pushing.size(), Window(1));
  wait_until([&] {
    bool done = true;
    if (server_) {
      const std::vector<int>& workers = roles().serving->children;
      const int64_t count = roles().serving->shard.size() * std::ssize(workers);
      sends.advance(count, [&](Request& request, int64_t item) {
        transport().send(request, workers[item % workers.size()], kTag,
                         server_->final_model(item / std::ssize(workers)));
      });
      done = sends.finished() == count;
    }
    for (size_t i = 0; i < receives.size(); ++i) {
      const ShardRole& role = roles().pushing[i];
      receives[i].advance(role.shard.size(), [&](Request& request, int64_t chunk) {
        transport().receive(request, role.parent, kTag,
                            setup().parameters.slice(role.shard.chunks[chunk]));
      });
      done = done && receives[i].finished() == role.shard.size();
    }
    return done;
  });
}

std::vector<ServedStep> Stale::take_served() {
  return server_ ? server_->take_served() : std::vector<ServedStep>();
}

void Stale::serve(int /*buckets*/) {
  deal();
  if (server_) server_->advance();
}

double Stale::on_finish_step(std::optional<double> /*all_squares*/) {
  wait_until([&] { return is_worker() ? ended() == buckets() : server_->steps_served() > step(); });
  return 0;
}

void Stale::deal() {
  for (int worker = 0; worker < std::ssize(askers_); ++worker) {
    Asker& asker = askers_[worker];
    const int rank = setup().workers[worker];
    if (!asker.request.done() || (asker.is_answered && asker.turn >= all_turns())) continue;
    if (asker.is_answered) {
      transport().receive(asker.request, rank, kDealing.note_up(), {});
    } else {
      asker.turn = dealt_++;
      transport().send(asker.request, rank, kDealing.note_down(), Buffer::of_one(asker.turn));
    }
    asker.is_answered = !asker.is_answered;
  }
}

int64_t Stale::draw() {
  int64_t turn = 0;
  transport().receive(drawing_[0], roles().servers[0], kDealing.note_down(), Buffer::of_one(turn));
  transport().send(drawing_[1], roles().servers[0], kDealing.note_up(), {});
  wait_until([&] { return drawing_[0].done() && drawing_[1].done(); });
  return turn;
}

}  // namespace synclab::ps
