#include "train/sync_set.h"

#include <algorithm>

#include "train/buckets.h"
#include "train/local_sgd.h"

namespace synclab {
namespace {

std::unique_ptr<GradientSync> set_up_sync(Transport& transport, const SyncSet::Part& part,
                                          const Group& workers, const SyncChoice& backend,
                                          const TrainOptions& options) {
  const ParameterLayout& layout = part.layout;
  const int64_t count = workers.contains(transport.rank()) ? layout.count() : 0;
  SyncSetup setup{.workers = workers,
                  .buckets = make_buckets(layout, options.bucket_bytes),
                  .tensors = layout.tensors(),
                  .gradients = transport.allocate(count),
                  .parameters = transport.allocate(count),
                  .wire = allocate_wire(transport, count, backend.wire),
                  .optimizer = options.optimizer,
                  .initialise =
                      [&](Range range, const Buffer& values) {
                        layout.initialise(transport.device(), options.weights, range, values);
                      },
                  .steps = options.steps,
                  .channel = part.holder == kEveryWorker ? Channel::gradients : Channel::experts};
  setup.initialise({0, count}, setup.parameters);
  if (options.local_steps == 1) return backend.make(std::move(setup));
  const Range samples = options.samples_of(workers.index_of(transport.rank()), workers.size());
  return std::make_unique<LocalSgd>(
      transport, setup, backend.make, options.local_steps,
      static_cast<double>(samples.count) / static_cast<double>(options.batch.sequences));
}

Group holders(const Group& workers, int holder, int members) {
  if (holder == kEveryWorker) return workers;
  std::vector<int> ranks;
  for (int worker = holder; worker < workers.size(); worker += members)
    ranks.push_back(workers[worker]);
  return Group(std::move(ranks));
}

}  // namespace

SyncSet::SyncSet(Transport& transport, const ParameterLayout& layout, const SyncChoice& backend,
                 const TrainOptions& options, const ModelParallelism* parallelism)
    : transport_(transport),
      members_(parallelism != nullptr ? parallelism->members() : 1),
      control_(transport) {
  const bool only_serves = !backend.workers.contains(transport.rank());
  for (int holder = kEveryWorker; holder < members_; ++holder) {
    Part& part = parts_.emplace_back(Part{holder, layout.held_by(holder), nullptr, all_buckets_});
    if (part.layout.count() > 0) {
      part.sync = set_up_sync(transport, part, holders(backend.workers, holder, members_), backend,
                              options);
      all_buckets_ += std::ssize(part.sync->setup().buckets);
    }
    if (!part.sync || !(only_serves || part.sync->is_worker())) parts_.pop_back();
  }
  if (parallelism != nullptr) transport.in_background([this] { progress(); });
}

void SyncSet::begin_step(int64_t step) {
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
  if (members_ > 1 && common().setup().clips()) {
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

double SyncSet::take_update_s() {
  double seconds = 0;
  for (const Part& part : parts_) seconds += part.sync->take_update_s();
  return seconds;
}

std::optional<uint64_t> SyncSet::checksum() {
  Device& device = transport_.device();
  const bool has_values = common().is_worker() && device.computes();
  const auto sum_of = [&](const Part& part) {
    return has_values ? synclab::checksum(device, part.sync->setup().parameters) : 0;
  };
  uint64_t sum = sum_of(parts_.front());
  if (members_ > 1) {
    const uint64_t mine = parts_.size() > 1 ? sum_of(parts_.back()) : 0;
    const auto of_experts = gather_values(transport_.context(), mine, "comparing the experts");
    const int first = common().worker_index() / members_ * members_;
    for (int member = 0; has_values && member < members_; ++member) {
      sum = scramble(sum) + of_experts[common().setup().workers[first + member]];
    }
  }
  return has_values ? std::optional(sum) : std::nullopt;
}

}  // namespace synclab
