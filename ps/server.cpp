#include "ps/server.h"

#include <utility>

#include "device/formats.h"

namespace synclab::ps {

Server::Memory::Memory(Transport& transport, const SyncSetup& setup, const Duties& duties) {
  const bool keeps = duties.serving && !duties.shares_arrays;
  const int64_t count = keeps ? duties.serving->shard.elements() : 0;
  if (setup.optimizer) parameters = transport.allocate(count);
  if (duties.pulls_apart) {
    sums = {transport.allocate(count, setup.wire.type), nullptr};
  } else if (keeps) {  // a sum is needed only while its chunk is in flight
    sums = transport.device().allocate(
        duties.serving->lanes * duties.serving->shard.largest_chunk(), setup.wire.type);
  }
  if (setup.optimizer && setup.mixes_precision() && setup.wire.type != ElementType::bf16)
    working = transport.allocate(count, ElementType::bf16);
  if (!duties.shares_arrays) return;
  parameters = setup.parameters;
  sums = {setup.travelling(), nullptr};
}

Server::Server(Transport& transport, const SyncSetup& setup, const Options& options,
               const Duties& duties, Memory memory)
    : device_(transport.device()),
      setup_(setup),
      duties_(duties),
      shard_(duties.serving->shard),
      agenda_(transport, *duties.serving, options.priority),
      children_(transport, *duties.serving, duties.pulls_apart, options.stagger),
      memory_(std::move(memory)),
      largest_chunk_(shard_.largest_chunk()) {
  if (setup.optimizer) optimizer_.emplace(device_, *setup.optimizer, shard_.chunks);
  if (setup.optimizer && setup.converts()) decoded_ = device_.allocate_floats(largest_chunk_);
  int64_t owned = 0;
  for (const Range& chunk : shard_.chunks) {
    places_.push_back(duties.shares_arrays ? chunk.begin : owned);
    if (!duties.shares_arrays && optimizer_) {
      setup.initialise(chunk, memory_.parameters.slice({owned, chunk.count}));
    }
    owned += chunk.count;
  }
}

void Server::begin_step(int64_t step) {
  agenda_.begin_step();
  children_.begin_step();
  updates_ = {};
  if (optimizer_) optimizer_->begin_step(step);
}

void Server::advance(int buckets, std::vector<int64_t>& pending) {
  agenda_.advance(buckets, children_.summed() + duties_.serving->lanes);
  children_.gather(agenda_.size(), [&](int64_t at) { return reduction_at(at); });
  children_.answer(count_updated(), [&](int64_t at) { return answer_at(at); });
  agenda_.tick_off(children_.answered(), pending);
}

double Server::squares() {
  if (!optimizer_) return 0;
  for (int64_t at = 0; setup_.clips() && at < shard_.size(); ++at) {
    optimizer_->measure(Stream::compute, agenda_[at], gradient_at(Stream::compute, at));
  }
  return optimizer_->squares();
}

void Server::publish(double all_squares) {
  optimizer_->clip_by(all_squares);
  updates_.advance(device_, Stream::compute, shard_.size(),
                   [&](int64_t at) { update(Stream::compute, at); });
}

std::vector<PieceState> Server::state() const {
  return optimizer_->state([&](int64_t chunk) { return parameters_of(chunk); });
}

Reduction Server::reduction_at(int64_t position) {
  Reduction reduction{.sum = sum_at(position), .include_own = duties_.shares_arrays};
  if (optimizer_ && !setup_.clips() && !setup_.converts()) {
    reduction.parameters = parameters_at(position);
    rule_ = optimizer_->rule(agenda_[position], reduction.parameters, answer_at(position));
    reduction.update = &rule_;
  }
  return reduction;
}

int64_t Server::count_updated() {
  if (setup_.clips()) return updates_.finished(device_);
  if (!optimizer_ || !setup_.converts()) return children_.summed();
  updates_.advance(device_, Stream::communication, children_.summed(),
                   [&](int64_t at) { update(Stream::communication, at); });
  return updates_.finished(device_);
}

void Server::update(Stream stream, int64_t position) {
  optimizer_->update(stream, agenda_[position], gradient_at(stream, position),
                     parameters_at(position), answer_at(position));
}

Buffer Server::sum_at(int64_t position) const {
  const int64_t place = duties_.shares_arrays || duties_.pulls_apart
                            ? places_[agenda_[position]]
                            : position % duties_.serving->lanes * largest_chunk_;
  return memory_.sums.slice({place, agenda_.range_at(position).count});
}

// The sum in fp32, until the next call.
Buffer Server::gradient_at(Stream stream, int64_t position) {
  const Buffer sum = sum_at(position);
  if (!setup_.converts()) return sum;
  const Buffer gradient = decoded_.slice({0, sum.count});
  convert(device_, stream, sum, gradient);
  return gradient;
}

Buffer Server::parameters_of(int64_t chunk) const {
  return memory_.parameters.slice({places_[chunk], shard_.chunks[chunk].count});
}

// Parameters in bf16 take the place of a sum in bf16, which has been used.
Buffer Server::answer_at(int64_t position) const {
  if (memory_.working.count > 0)
    return memory_.working.slice({places_[agenda_[position]], agenda_.range_at(position).count});
  const bool as_they_are = optimizer_ && answers_of(setup_).type == ElementType::f32;
  return as_they_are ? parameters_at(position) : sum_at(position);
}

}  // namespace synclab::ps
