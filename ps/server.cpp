#include "ps/server.h"

#include <utility>

namespace synclab::ps {

Server::Memory::Memory(Transport& transport, const SyncSetup& setup, const ShardRoles& roles) {
  const bool keeps = roles.serving && !roles.shares_arrays;
  const int64_t count = keeps ? roles.serving->shard.elements() : 0;
  if (setup.optimizer) parameters = transport.allocate(count);
  const Buffer& pushes = setup.travelling();
  const bool is_unmapped = pushes.arena == kUnmapped;
  if (roles.pulls_apart) {
    sums = is_unmapped ? transport.device().allocate(count, pushes.type)
                       : Allocation{transport.allocate(count, pushes.type), nullptr};
  } else if (keeps) {  // a sum is needed only while its chunk is in flight
    sums = transport.device().allocate(roles.serving->depth * roles.serving->shard.largest_chunk(),
                                       pushes.type);
  }
  if (is_unmapped) sums.arena = kUnmapped;
  if (setup.optimizer && setup.mixes_precision() && setup.wire.type != ElementType::bf16)
    working = transport.allocate(count, ElementType::bf16);
  if (roles.shares_arrays) parameters = setup.parameters;
}

Server::Server(Transport& transport, const SyncSetup& setup, const Options& options,
               const ShardRoles& roles, Memory memory)
    : device_(transport.device()),
      spans_(transport.spans()),
      setup_(setup),
      roles_(roles),
      shard_(roles.serving->shard),
      schedule_(transport, *roles.serving, options.priority),
      children_(transport, *roles.serving, roles.pulls_apart, options.stagger),
      memory_(std::move(memory)),
      places_(roles.shares_arrays ? shard_.chunks : shard_.packed()),
      largest_chunk_(shard_.largest_chunk()) {
  if (setup.optimizer) optimizer_.emplace(device_, *setup.optimizer, shard_.chunks);
  if (setup.optimizer && setup.converts()) decoded_ = device_.allocate_floats(largest_chunk_);
  if (setup.summed_codec != nullptr) {
    residual_ =
        device_.allocate_floats(shard_.elements() * setup.summed_codec->values_an_element());
    residual_places_ = shard_.packed();
  }
  if (roles.shares_arrays || !optimizer_) return;
  for (int64_t i = 0; i < shard_.size(); ++i) setup.initialise(shard_.chunks[i], parameters_of(i));
}

void Server::begin_step(int64_t step) {
  schedule_.begin_step();
  children_.begin_step();
  updates_ = {};
  if (optimizer_) optimizer_->begin_step(step);
}

void Server::advance(int buckets, std::vector<int64_t>& pending) {
  schedule_.advance(buckets, children_.summed() + roles_.serving->depth);
  children_.gather(schedule_.size(), [&](int64_t at) { return reduction_at(at); });
  children_.answer(count_updated(), [&](int64_t at) { return answer_at(at); });
  schedule_.tick_off(children_.answered(), pending);
}

double Server::squares() {
  if (!optimizer_) return 0;
  for (int64_t at = 0; setup_.clips() && at < shard_.size(); ++at) {
    optimizer_->measure(Stream::compute, schedule_[at], gradient_at(Stream::compute, at));
  }
  return optimizer_->squares();
}

void Server::publish(double all_squares) {
  optimizer_->clip_by(all_squares);
  updates_.advance(device_, Stream::compute, shard_.size(),
                   [&](int64_t at) { update(Stream::compute, at); });
}

std::vector<PieceState> Server::state() const {
  if (!optimizer_) return {};
  return optimizer_->state([&](int64_t chunk) { return parameters_of(chunk); });
}

ReduceSpec Server::reduction_at(int64_t position) {
  ReduceSpec reduction{.sum = sum_at(position), .include_own = roles_.shares_arrays};
  if (setup_.summed_codec != nullptr) feed_back(reduction, position);
  if (optimizer_ && !setup_.clips() && !setup_.converts()) {
    reduction.result = parameters_at(position);
    reduction.last_pass = [this, position](Stream stream, const auto& terms, const auto& outputs) {
      const Buffer parameters = parameters_at(position);
      device_.launch(stream,
                     kernels::SumAndUpdate{
                         terms.template as<const float>(), outputs.template as<float>(),
                         optimizer_->rule(schedule_[position], parameters, answer_at(position)),
                         parameters.count});
    };
  }
  return reduction;
}

void Server::feed_back(ReduceSpec& reduction, int64_t position) {
  const BlockCodec* codec = setup_.summed_codec;
  const Range blocks = residual_places_[schedule_[position]];
  const int64_t size = codec->values_an_element();
  const Buffer residual = residual_.slice({blocks.begin * size, blocks.count * size});
  reduction.result = reduction.sum;
  reduction.earlier_pass = [this, codec, residual](Stream stream, const auto& terms) {
    codec->add(device_, stream, terms, residual, true);
  };
  reduction.last_pass = [this, codec, residual, answer = reduction.sum](
                            Stream stream, const auto& terms, const auto& outputs) {
    codec->add(device_, stream, terms, residual, true);
    codec->take(device_, stream, residual, answer);
    for (int i = 0; i < outputs.size; ++i) {
      device_.copy(
          stream, answer,
          {.base = outputs.at[i], .count = answer.count, .type = answer.type, .kind = answer.kind});
    }
  };
}

int64_t Server::count_updated() {
  if (setup_.clips()) return updates_.finished(device_);
  if (!optimizer_ || !setup_.converts()) return children_.summed();
  updates_.advance(device_, Stream::communication, children_.summed(),
                   [&](int64_t at) { spans_.serving([&] { update(Stream::communication, at); }); });
  return updates_.finished(device_);
}

void Server::update(Stream stream, int64_t position) {
  optimizer_->update(stream, schedule_[position], gradient_at(stream, position),
                     parameters_at(position), answer_at(position));
}

Buffer Server::sum_at(int64_t position) const {
  const int64_t place = roles_.shares_arrays || roles_.pulls_apart
                            ? places_[schedule_[position]].begin
                            : position % roles_.serving->depth * largest_chunk_;
  const Buffer& sums = roles_.shares_arrays ? setup_.travelling() : memory_.sums;
  return sums.slice({place, schedule_.range_at(position).count});
}

// The sum in fp32, until the next call.
Buffer Server::gradient_at(Stream stream, int64_t position) {
  const Buffer sum = sum_at(position);
  if (!setup_.converts()) return sum;
  const Buffer gradient = decoded_.slice({0, sum.count});
  setup_.codec().decode(device_, stream, sum, gradient);
  return gradient;
}

// Parameters in bf16 take the place of a sum in bf16, which has been used.
Buffer Server::answer_at(int64_t position) const {
  if (memory_.working.count > 0) return memory_.working.slice(places_[schedule_[position]]);
  const bool as_they_are = optimizer_ && answers_of(setup_).type == ElementType::f32;
  return as_they_are ? parameters_at(position) : sum_at(position);
}

}  // namespace synclab::ps
