#include "moe/layer/runtime.h"

#include <fmt/core.h>

#include "moe/routing/router.h"

namespace synclab::moe {
namespace {

int group_of(const Setup& setup, int rank) {
  const int worker = setup.workers.index_of(rank);
  return worker < 0 ? -1 : worker / setup.ep_size();
}

}  // namespace

Runtime::Runtime(Transport& transport, Recorder& recorder, const Setup& setup,
                 const MakeLibrary& make_library)
    : transport_(transport),
      recorder_(recorder),
      setup_(setup),
      group_index_(group_of(setup, transport.rank())),
      group_(group_index_ < 0 ? Group() : setup.group(group_index_)),
      replicas_(transport, setup, group_),
      control_(transport),
      exposed_(transport),
      layers_(setup.placements.size(), {std::vector<float>(setup.config.experts),
                                        std::vector<ExpertLoad>(setup.config.experts)}) {
  uint64_t checksum = 0;
  for (const auto& theirs : setup.plans) checksum += theirs->checksum();
  require_same_paths(transport.context(), checksum);

  pipeline_.emplace(transport, group_, make_library ? make_library(group_) : nullptr);
  routes_.emplace(pipeline_->planner());

  // Allocating is collective, and groups on other nodes may have more hops.
  std::vector<int64_t> rows = group_index_ < 0 ? std::vector<int64_t>() : paths().rows(me());
  for (const auto& theirs : setup.plans) rows.resize(std::max(rows.size(), theirs->arrays()));
  for (int part = 0; part < setup.parts; ++part) {
    arrays_.push_back(allocate_arrays(transport, setup.plans[0]->shape(), rows));
  }
  if (group_index_ >= 0) buffer_bytes_ = setup.parts * paths().bytes(me());

  if (!setup.forced) return;
  patterns_ = std::ssize(setup.forced->layers());
  patterns_a_step_ = setup.forced->patterns_a_step();
}

void Runtime::reuse_first_group() {
  if (group_index_ >= 0) first_group_.emplace(transport_, setup_);
}

void Runtime::run_or_reuse(const std::function<void()>& work) {
  if (!first_group_) return work();
  if (first_group_->has_me()) {
    const Stamp start(transport_);
    const size_t noted = exchange_records_.size();
    work();
    return first_group_->publish(start, std::span(exchange_records_).subspan(noted));
  }
  std::vector<ExchangeRecord> records;
  exposed_.time([&] { records = first_group_->follow(); });
  for (ExchangeRecord& record : records) {
    exposed_.leave_out(record.compute_s);
    record.id = exchange_id(exchanges_++, group_index_, setup_.groups());
    record.rank = recorder_.rank();
    exchange_records_.push_back(record);
  }
}

std::unique_ptr<Exchange> Runtime::make_exchange(int part) {
  return std::make_unique<Exchange>(*pipeline_, paths(), arrays_[part]);
}

// The model's layers take the file's in turn.
const Choices& Runtime::force(int index, const Pass& pass) {
  forced_.resize(pass.shape.tokens(), setup_.config.top_k);
  if (!sends_tokens()) return forced_;
  const int64_t step = pass.place.step;
  const int64_t pattern = (step * patterns_a_step_ + index % patterns_a_step_) % patterns_;
  setup_.forced->choose(static_cast<int>(pattern),
                        Random(setup_.seed, RandomUse::routing).branch(step).branch(index),
                        pass.place.first_sample * pass.shape.length, forced_.experts);
  return forced_;
}

Runtime::Routed Runtime::read_routes(int index, const Pass& pass) const {
  Routed routed{routes_->by_expert(), routes_->dropped()};
  if (!setup_.traces_routes || setup_.tp_rank_of(transport_.rank()) > 0) return routed;
  routed.records =
      route_records({pass.place.step, setup_.layer_of(index), group_, setup_.placements[index]},
                    transport_.rank(), pass.place.first_sample * pass.shape.length, *routes_);
  return routed;
}

void Runtime::note_routes(int index, const Routed& routed) {
  std::vector<ExpertLoad>& loads = layers_[index].loads;
  for (size_t expert = 0; expert < loads.size(); ++expert) {
    loads[expert].routed += routed.loads[expert].routed;
    loads[expert].dropped += routed.loads[expert].dropped;
  }
  route_records_.insert(route_records_.end(), routed.records.begin(), routed.records.end());
}

void Runtime::note_exchange(int index, const Exchange& exchange, ExchangeRecord record) {
  describe(exchange, setup_.placements[index], recorder_, record);
  record.id = exchange_id(exchanges_++, group_index_, setup_.groups());
  record.layer = setup_.layer_of(index);
  const std::string_view pass = record.pass.text();
  ExchangeRecord& latest =
      layers_[index].latest[pass == "forward" ? 0 : (pass == "backward" ? 1 : 2)];
  record.part = latest.participants > 0 && latest.step == record.step ? latest.part + 1 : 0;
  record.buffer_bytes = buffer_bytes_;
  record.exchange = Label(setup_.exchange);
  exchange_records_.push_back(latest = record);
}

void Runtime::progress() {
  if (!pipeline_->has_done(pipeline_->ticket()))
    exposed_.time({"progress"}, [&] { pipeline_->progress(); });
}

void Runtime::wait(int64_t ticket, int index, const char* operation) {
  const auto what = [&] { return fmt::format("layer {} ({})", setup_.layer_of(index), operation); };
  exposed_.time({operation, setup_.layer_of(index)},
                [&] { pipeline_->wait(ticket, std::ref(what)); });
}

void Runtime::end_backward() {
  if (setup_.config.bias_rate == 0 || setup_.forced) return;
  std::vector<double> loads;
  for (const Layer& layer : layers_) {
    for (const ExpertLoad& load : layer.loads) loads.push_back(static_cast<double>(load.routed));
  }
  exposed_.time({"loads"},
                [&] { control_.sum(setup_.workers, loads, "summing the experts' loads"); });
  const size_t experts = setup_.config.experts;
  for (size_t index = 0; index < layers_.size(); ++index) {
    update_bias(layers_[index].bias, std::span(loads).subspan(index * experts, experts),
                setup_.config.bias_rate);
  }
}

void Runtime::record(int64_t step) {
  for (const ExchangeRecord& record : exchange_records_) recorder_.add(record);
  for (const RouteRecord& record : route_records_) recorder_.add(record);
  exchange_records_.clear();
  route_records_.clear();
  const Range mine = setup_.indices_of(transport_.rank());
  // All tensor-parallel ranks route alike, and the first group may stand for all groups.
  const bool reports = setup_.tp_rank_of(transport_.rank()) == 0 && sends_tokens();
  const int groups = first_group_ ? setup_.dp_size() / setup_.ep_size() : 1;
  for (auto index = static_cast<int>(mine.begin); index < mine.end(); ++index) {
    Layer& layer = layers_[index];
    for (ExpertLoad& load : layer.loads) load = {load.routed * groups, load.dropped * groups};
    if (reports)
      record_loads(recorder_, {step, setup_.layer_of(index), group_, setup_.placements[index]},
                   layer.loads, setup_.dp_size() / groups);
    std::ranges::fill(layer.loads, ExpertLoad{});
  }
}

void Runtime::forget() {
  exposed_.take_s();
  exchange_records_.clear();
  for (Layer& layer : layers_) layer.latest = {};
}

std::vector<float> Runtime::state() {
  std::vector<float> biases;
  for (const Layer& layer : layers_)
    biases.insert(biases.end(), layer.bias.begin(), layer.bias.end());
  return biases;
}

void Runtime::restore(std::span<const float> state) {
  for (Layer& layer : layers_) {
    std::copy_n(state.begin(), layer.bias.size(), layer.bias.begin());
    state = state.subspan(layer.bias.size());
  }
}

}  // namespace synclab::moe
