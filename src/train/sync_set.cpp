#include "train/sync_set.h"

#include <algorithm>

#include "train/local_sgd.h"

namespace synclab {
namespace {

std::unique_ptr<GradientSync> set_up_sync(Transport& transport, const Holding& holding,
                                          const SyncChoice& backend, const TrainOptions& options,
                                          const Weights& weights, int64_t first_step) {
  const auto& [layout, workers, channel, zero, buckets, buckets_before] = holding;
  const int worker = workers.index_of(transport.rank());
  const int64_t count = worker >= 0 && zero == 0 ? layout.count() : 0;
  SyncSetup setup{
      .workers = workers,
      .buckets = buckets,
      .tensors = layout.tensors(),
      .gradients = transport.allocate(count),
      .parameters = transport.allocate(count),
      .wire = allocate_wire(transport, count, backend.wire),
      .optimizer = options.optimizer,
      .initialise =
          [&device = transport.device(), &holding, weights](Range range, const Buffer& values) {
            holding.layout.initialise(device, weights, range, values);
          },
      .steps = options.steps,
      .channel = channel,
      .first_step = first_step,
      .zero = zero,
      .micro_batches = options.micro_batches};
  setup.initialise({0, count}, setup.parameters);
  if (options.local_steps == 1) return backend.make(std::move(setup));
  const Range samples = options.samples_of(worker, workers.size());
  return std::make_unique<LocalSgd>(
      transport, setup, backend.make, options.local_steps,
      static_cast<double>(samples.count) / static_cast<double>(options.batch.sequences));
}

}  // namespace

SyncSet::SyncSet(Transport& transport, const Partition& partition, const SyncChoice& backend,
                 const TrainOptions& options, const Weights& weights, int64_t first_step)
    : transport_(transport), partition_(partition), control_(transport) {
  const bool only_serves = !backend.workers.contains(transport.rank());
  for (const Holding& holding : partition.holdings()) {
    auto sync = set_up_sync(transport, holding, backend, options, weights, first_step);
    if (only_serves || sync->is_worker()) parts_.push_back({holding, std::move(sync)});
  }
}

void SyncSet::begin_step(int64_t step) {
  open_.clear();
  for (const Part& part : parts_) {
    part.sync->begin_step(step);
    open_.push_back(part.sync.get());
  }
}

bool SyncSet::in_flight() const { return std::ranges::any_of(open_, &GradientSync::in_flight); }

void SyncSet::progress() {
  for (GradientSync* sync : open_) {
    if (sync->in_flight()) sync->progress();
  }
}

double SyncSet::finish_step() {
  std::optional<double> all_squares;
  if (partition_.holdings().size() > 1 && common().setup().clips()) {
    double mine = 0;
    for (const Part& part : parts_) mine += part.sync->measure();
    all_squares =
        control_.sum(Group::of_first(transport_.size()), mine, "summing the gradient norm");
  }
  double squares = 0;
  for (const Part& part : parts_) {
    std::erase(open_, part.sync.get());
    squares += part.sync->finish_step(all_squares);
  }
  return squares;
}

double SyncSet::update_s() {
  double seconds = 0;
  for (const Part& part : parts_) seconds += part.sync->updates().sum_s();
  return seconds;
}

double SyncSet::take_update_s() {
  double seconds = 0;
  for (const Part& part : parts_) seconds += part.sync->updates().take_s();
  return seconds;
}

// A server that is out of step still has workers to answer.
void SyncSet::meet(const char* what) {
  if (common().rhythm().servers_apart > 0) open_ = {&common()};
  control_.barrier(Group::of_first(transport_.size()), what);
  open_.clear();
}

std::optional<uint64_t> SyncSet::checksum() {
  if (!transport_.device().computes()) return std::nullopt;
  uint64_t sum = 0;
  for (const Holding& holding : partition_.holdings()) {
    const auto part = std::ranges::find(parts_, &holding, [](const Part& p) { return &p.holding; });
    const bool is_mine = part != parts_.end() && part->sync->is_worker();
    const auto all = gather_values(transport_.context(), is_mine ? checksum_of(*part) : 0,
                                   "comparing the parameters");
    if (holding.zero < 3) {
      sum += all[is_mine ? transport_.rank() : holding.workers[0]];
    } else {
      for (const int rank : holding.workers.ranks()) sum += all[rank];
    }
  }
  return common().is_worker() ? std::optional(sum) : std::nullopt;
}

// Of all the holding's parameters, or under ZeRO's third stage of this worker's shard.
uint64_t SyncSet::checksum_of(const Part& part) {
  const Buffer all = part.sync->all_parameters();
  const std::vector<PieceState> pieces = part.holding.zero < 3
                                             ? std::vector<PieceState>{{{0, all.count}, all}}
                                             : part.sync->state().pieces;
  uint64_t sum = 0;
  for (const PieceState& piece : pieces) {
    part.holding.layout.for_each_run(piece.range, [&](const ParameterLayout::Run& run) {
      const Range range{run.range.begin - piece.range.begin, run.range.count};
      sum += synclab::checksum(transport_.device(), piece.parameters.slice(range),
                               run.whole.origin + run.first);
    });
  }
  return sum;
}

}  // namespace synclab
