#include "train/sync_set.h"

#include <algorithm>
#include <thread>

#include "device/formats.h"
#include "sync/local_sgd.h"

namespace synclab {
namespace {

// Of the batch, on `count` replicas from `first` on.
double share_of(const TrainOptions& options, int first, int count, int replicas) {
  const int64_t samples = options.samples_of(first + count - 1, replicas).end() -
                          options.samples_of(first, replicas).begin;
  return static_cast<double>(samples) / static_cast<double>(options.batch.sequences);
}

SyncSetup set_up_sync(Transport& transport, const ParameterGroup& group, const Group& workers,
                      ElementType wire, const TrainOptions& options, const Weights& weights,
                      int64_t first_step, ElementType precision) {
  const int64_t count =
      workers.contains(transport.rank()) && group.zero == 0 ? group.layout.count() : 0;
  SyncSetup setup{
      .workers = workers,
      .buckets = group.buckets,
      .tensors = group.layout.tensors(),
      .gradients = transport.allocate(count),
      .parameters = transport.allocate(count, precision),
      .wire = allocate_wire(transport, count, wire),
      .optimizer = options.recorded_update_s ? std::nullopt : std::optional(options.optimizer),
      .initialise =
          [&device = transport.device(), &group, weights](Range range, const Buffer& values) {
            group.layout.initialise(device, weights, range, values);
          },
      .steps = options.steps,
      .channel = group.channel,
      .first_step = first_step,
      .zero = group.zero,
      .micro_batches = options.micro_batches};
  setup.initialise({0, count}, setup.parameters);
  return setup;
}

std::unique_ptr<GradientSync> make_among_all(Transport& transport, SyncSetup setup,
                                             const SyncChoice& backend,
                                             const TrainOptions& options) {
  setup.compression = backend.compression;
  if (options.local_steps == 1) return backend.make(std::move(setup));
  const double share =
      share_of(options, setup.workers.index_of(transport.rank()), 1, setup.workers.size());
  return std::make_unique<LocalSgd>(transport, setup, backend.make, options.local_steps, share);
}

}  // namespace

SyncSet::SyncSet(Transport& transport, const ParameterGroups& parameter_groups,
                 const SyncChoice& backend, const TrainOptions& options, const Weights& weights,
                 int64_t first_step, ElementType precision,
                 const ActivationLinks::MakeSum& make_sum)
    : transport_(transport),
      parameter_groups_(parameter_groups),
      diloco_(options.diloco),
      in_step_(Group::of_first(transport.size())),
      control_(transport) {
  const DeviceMesh& mesh = parameter_groups.mesh();
  const bool only_serves = !backend.workers.contains(transport.rank());
  std::vector<int> servers_apart = in_step_.ranks();
  if (mesh.islands > 0) {
    std::erase_if(servers_apart, [&](int rank) { return backend.workers.contains(rank); });
    in_step_ = only_serves ? Group({transport.rank()}) : mesh.by_island(mesh.workers)[island()];
  }
  for (const ParameterGroup& group : parameter_groups.groups()) {
    const auto setup_among = [&](const Group& workers, ElementType wire) {
      return set_up_sync(transport, group, workers, wire, options, weights, first_step,
                         backend.mixes_precision ? precision : ElementType::f32);
    };
    std::unique_ptr<GradientSync> sync;
    std::unique_ptr<Diloco> diloco;
    if (mesh.islands == 0) {
      sync = make_among_all(transport, setup_among(group.workers, backend.wire), backend, options);
    } else {
      const std::vector<Group> islands = mesh.by_island(group.workers);
      const int replicas = mesh.replicas_in_step();
      const double share = share_of(options, island() * replicas, replicas, mesh.dp_size());
      // What one worker keeps to itself does not travel, and so is not rounded.
      SyncSetup setup =
          setup_among(islands[island()], islands[0].size() > 1 ? backend.wire : ElementType::f32);
      setup.optimizer->gradient_scale = share > 0 ? 1 / share : 0;
      sync = backend.make_inside(std::move(setup));
      diloco = std::make_unique<Diloco>(
          transport, *sync,
          Diloco::Setup{options.diloco, islands, share, backend.make, backend.make_inside,
                        backend.wire, backend.compression, Group(servers_apart)});
    }
    if (!only_serves && !sync->is_worker()) continue;
    parts_.push_back({group, std::move(sync)});
    if (diloco) dilocos_.push_back(std::move(diloco));
  }
  const SyncSetup& first = common().setup();
  if (!common().is_stream_ordered() || !first.clips()) return;
  if (parameter_groups.groups().size() == 1 && first.zero == 0) return;
  norm_sum_ = make_sum(mesh.islands > 0 ? in_step_ : backend.workers, 1, {0, Tag::kSlots});
  squares_ = transport.device().allocate(1 + std::ssize(parts_), ElementType::f64);
}

void SyncSet::begin_step(int64_t step) {
  open_.clear();
  for (const Part& part : parts_) {
    part.sync->begin_step(step);
    open_.push_back(part.sync.get());
  }
}

Rhythm SyncSet::rhythm() const {
  if (dilocos_.empty()) return common().rhythm();
  return {.period = diloco_.period, .has_batch_gradient = false};
}

template <class Visit>
void SyncSet::for_each_open(Visit visit) const {
  for (GradientSync* sync : open_) {
    if (sync->in_flight()) visit(*sync);
  }
  for (const auto& diloco : dilocos_) {
    for (const auto& sum : diloco->open()) {
      if (sum->in_flight()) visit(*sum);
    }
  }
}

bool SyncSet::in_flight() const {
  bool any = false;
  for_each_open([&](GradientSync& /*sync*/) { any = true; });
  return any;
}

void SyncSet::progress() {
  for_each_open([](GradientSync& sync) { sync.progress(); });
}

double SyncSet::progress_beside() {
  constexpr double kUntilWokenS = 1;
  if (!in_flight()) return kUntilWokenS;
  for_each_open([](GradientSync& sync) { sync.progress_beside(); });
  if (!transport_.progress()) std::this_thread::yield();
  return 0;
}

bool SyncSet::queue_finish() {
  is_queued_ = common().is_stream_ordered() && (!norm_sum_ || norm_sum_->is_stream_ordered());
  if (!is_queued_) return false;
  Device& device = transport_.device();
  const double* all_squares = nullptr;
  for (int64_t i = 0; i < std::ssize(parts_); ++i) {
    GradientSync& sync = *parts_[i].sync;
    all_squares = sync.queue_measure();
    // Without sharding, all workers of a part have the same sum, and it must count once.
    if (norm_sum_ && (sync.setup().zero > 0 || sync.worker_index() == 0))
      device.launch(Stream::compute,
                    kernels::SumRuns<double>{all_squares, squares_.as<double>() + 1 + i, 1});
  }
  if (norm_sum_) {
    auto* total = squares_.as<double>();
    device.launch(Stream::compute, kernels::SumRuns<double>{total + 1, total, std::ssize(parts_)});
    transport_.spans().during({Activity::wait, "norm"}, [&] {
      device.wait_event(Stream::compute,
                        norm_sum_->enqueue(squares_.slice({0, 1}), device.record(Stream::compute)));
    });
    all_squares = total;
  }
  for (const Part& part : parts_) part.sync->queue_finish(all_squares);
  return true;
}

double SyncSet::finish_step() {
  std::optional<double> all_squares;
  if (!is_queued_ && parameter_groups_.groups().size() > 1 && common().setup().clips()) {
    double mine = 0;
    for (const Part& part : parts_) mine += part.sync->measure();
    transport_.spans().during({Activity::wait, "norm"}, [&] {
      all_squares = control_.sum(in_step_, mine, "summing the gradient norm");
    });
  }
  double squares = 0;
  for (const Part& part : parts_) {
    std::erase(open_, part.sync.get());
    squares += part.sync->finish_step(all_squares);
  }
  return squares;
}

double SyncSet::take_update_s() {
  double seconds = 0;
  for (const Part& part : parts_) seconds += part.sync->updates().take_s();
  for (const auto& diloco : dilocos_) seconds += diloco->take_update_s();
  return seconds;
}

double SyncSet::take_encode_s() {
  double seconds = 0;
  for (const Part& part : parts_) seconds += part.sync->take_encode_s();
  for (const auto& diloco : dilocos_) seconds += diloco->take_encode_s();
  return seconds;
}

bool SyncSet::syncs_islands_after(int64_t step) const {
  return !dilocos_.empty() && diloco_.fragment_due(step + 1 - diloco_.delay);
}

void SyncSet::begin_islands(int64_t step) {
  for (const auto& diloco : dilocos_) diloco->begin_step(step);
}

void SyncSet::finish_islands(int64_t step) {
  for (const auto& diloco : dilocos_) diloco->start_after(step);
  for (const auto& diloco : dilocos_) diloco->finish_after(step);
}

void SyncSet::settle() {
  for (const auto& diloco : dilocos_) diloco->settle();
  for (const Part& part : parts_) part.sync->settle();
}

void SyncSet::close() {
  for (const auto& diloco : dilocos_) diloco->close();
}

void SyncSet::begin_evaluation(int64_t step) {
  for (const Part& part : parts_) {
    if (part.group.zero < 3) continue;
    part.sync->begin_step(step);
    open_.push_back(part.sync.get());
  }
}

std::vector<Buffer> SyncSet::own_state() const {
  std::vector<Buffer> all;
  for (const Part& part : parts_)
    std::ranges::copy(part.sync->own_state(), std::back_inserter(all));
  for (const auto& diloco : dilocos_)
    std::ranges::copy(diloco->own_state(), std::back_inserter(all));
  std::erase_if(all, [](const Buffer& array) { return array.count == 0; });
  return all;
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
  for (const ParameterGroup& group : parameter_groups_.groups()) {
    const auto part = std::ranges::find(parts_, &group, [](const Part& p) { return &p.group; });
    const bool is_mine = part != parts_.end() && part->sync->is_worker();
    const auto all = gather_values(transport_.context(), is_mine ? checksum_of(*part) : 0,
                                   "comparing the parameters");
    if (group.zero < 3) {
      sum += all[is_mine ? transport_.rank() : group.workers[0]];
    } else {
      const std::vector<Group> islands = parameter_groups_.mesh().by_island(group.workers);
      for (const int rank : islands[island()].ranks()) sum += all[rank];
    }
  }
  return common().is_worker() ? std::optional(sum) : std::nullopt;
}

// Of the weights that the model computes with: all the group's, or under ZeRO's third stage of
// this worker's shard.
uint64_t SyncSet::checksum_of(const Part& part) {
  const Buffer all = part.sync->all_parameters();
  const std::vector<PieceState> pieces = part.group.zero < 3
                                             ? std::vector<PieceState>{{{0, all.count}, all}}
                                             : part.sync->state().pieces;
  uint64_t sum = 0;
  for (PieceState piece : pieces) {
    Allocation rounded;
    if (const ElementType type = part.sync->setup().parameters.type;
        piece.parameters.type != type) {
      rounded = transport_.device().allocate(piece.range.count, type);
      convert(transport_.device(), Stream::compute, piece.parameters, rounded);
      piece.parameters = rounded;
    }
    part.group.layout.for_each_run(piece.range, [&](const ParameterLayout::Run& run) {
      const Range range{run.range.begin - piece.range.begin, run.range.count};
      sum += synclab::checksum(transport_.device(), piece.parameters.slice(range),
                               run.whole.origin + run.first);
    });
  }
  return sum;
}

}  // namespace synclab
