#include "ps/synchronous.h"

#include <algorithm>
#include <utility>

namespace synclab::ps {

Synchronous::Synchronous(Transport& transport, SyncSetup setup, const Options& options,
                         int64_t chunk_bytes)
    : ParameterServer(transport, std::move(setup), options, chunk_bytes), control_(transport) {
  const Server::Memory memory(transport, this->setup(), roles());
  if (!roles().serving) return;
  server_.emplace(transport, this->setup(), options, roles(), memory);
  wait_for(roles().serving->shard);
}

void Synchronous::on_begin_step() {
  ParameterServer::on_begin_step();
  measured_.reset();
  serves_ = server_.has_value();
  if (server_) server_->begin_step(step());
}

void Synchronous::serve(int buckets) {
  if (serves_) server_->advance(buckets, pending());
}

double Synchronous::measure() {
  if (measured_) return *measured_;
  // The other servers need all of this worker's pushes before they can join in the norm.
  wait_until([&] {
    return (!server_ || server_->has_summed_all()) &&
           std::ranges::all_of(clients(), &Client::has_pushed_all);
  });
  measured_ = 0;
  if (server_) updates().time([&] { measured_ = server_->squares(); });
  return *measured_;
}

double Synchronous::on_finish_step(std::optional<double> all_squares) {
  if (setup().clips() && server_) {
    if (!all_squares) {
      all_squares = control_.sum(roles().servers, measure(), "summing the gradient norm");
    }
    updates().time([&] { server_->publish(*all_squares); });
  }
  wait_until([&] { return has_finished(); });
  serves_ = false;
  if (!server_) return 0;
  return setup().clips() ? measure() : server_->squares();
}

bool Synchronous::has_finished() {
  const bool answered =
      is_worker() ? ended() == buckets() : std::ranges::count(pending(), 0) == buckets();
  return answered && (!server_ || server_->is_settled()) &&
         (!options().priority || std::ranges::all_of(clients(), &Client::is_settled));
}

}  // namespace synclab::ps
