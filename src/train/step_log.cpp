#include "train/step_log.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "sync/operation_records.h"
#include "train/divergence.h"

namespace synclab {
namespace {

// Clocks of different hosts drift apart, so they are aligned again this often. That takes all
// ranks at once, so ranks that are out of step do it only at the start and the end.
constexpr int64_t kStepsPerAlignment = 50;

// Above the ids of gradients' operations, and below those of activations'.
constexpr int64_t kFirstIdBetweenIslands = int64_t{1} << 45;

}  // namespace

StepLog::StepLog(Transport& transport, Recorder& recorder, const SyncSet& syncs,
                 std::string algorithm)
    : transport_(transport),
      recorder_(recorder),
      syncs_(syncs),
      sync_(syncs.common()),
      algorithm_(std::move(algorithm)),
      spans_(transport, recorder, sync_.setup().micro_batches),
      rhythm_(syncs.rhythm()),
      in_step_(rhythm_.servers_apart == 0),
      parts_(in_step_ ? transport.size() : sync_.setup().workers.size() + rhythm_.servers_apart),
      ids_a_bucket_(sync_.setup().zero > 0 ? 3 * sync_.setup().micro_batches + 1 : 1),
      rounds_(sync_.setup().first_step),
      next_step_(rounds_) {
  const bool even = in_step_ && rhythm_.period == 1;
  recorder.set("/", {{"workers", int64_t{syncs.parameter_groups().mesh().workers.size()}},
                     {"first_step", rounds_},
                     {"buckets", syncs.parameter_groups().all_buckets()},
                     {"traffic_counted", int64_t{sync_.is_counted() ? 1 : 0}},
                     {"uneven_steps", int64_t{even ? 0 : 1}}});
  if (!in_step_) {
    recorder.set("/", {{"updates_each_push", int64_t{rhythm_.has_batch_gradient ? 0 : 1}},
                       {"backup_workers", int64_t{rhythm_.backup_workers}}});
  }
  recorder.align_clocks();
  transport.context().all_gather("", "the first step", [&] { transport.progress_all(); });
}

void StepLog::add(StepRecord record) {
  record.weight = sync_.outcome().weight;
  record.late = sync_.outcome().is_late ? 1 : 0;
  const int64_t steps = sync_.setup().steps;
  recorder_.between_steps([&] {
    for (size_t part = 0; part < syncs_.parts().size(); ++part) add_operations(record.step, part);
    spans_.record(record.step, sync_.is_worker());
    end_rounds(in_step_ ? record.step + 1 : std::min(record.step + 1, steps - 1));
    add_left_out(record.step);
    if (in_step_ || sync_.is_worker()) add_part(record);
    add_served();
  });
  const int64_t next = record.step + 1;
  if (in_step_ && next % kStepsPerAlignment == 0 && next < steps && !syncs_.is_busy_at(next) &&
      std::ranges::max(transport_.context().hosts()) > 0) {
    recorder_.pause_for(true, [&] { recorder_.align_clocks(); });
  }
}

// Each island has ids of its own. One of a single worker has nothing to sum.
void StepLog::add_operations(int64_t step, size_t part) {
  const auto& [group, sync] = syncs_.parts()[part];
  const int islands = syncs_.parameter_groups().mesh().islands;
  const int64_t bucket = step * syncs_.parameter_groups().all_buckets() + group.buckets_before;
  const int64_t first = bucket * std::max(1, islands) + syncs_.island() * std::ssize(group.buckets);
  if (islands == 0 || sync->setup().workers.size() > 1) {
    record_operations(recorder_, *sync, first * ids_a_bucket_, step,
                      islands > 0 && algorithm_ == "ps" ? "rings" : algorithm_, true,
                      group.buckets_before);
    spans_.note_operations(*sync, group.buckets_before);
  }
  const GradientSync* between = islands > 0 ? syncs_.dilocos()[part]->take_ended() : nullptr;
  if (between == nullptr) return;
  const int64_t id =
      kFirstIdBetweenIslands + bucket * transport_.size() + between->setup().workers[0];
  record_operations(recorder_, *between, id, step, algorithm_, true, -1, "islands");
  spans_.note_operations(*between, -1);
}

void StepLog::close() {
  if (in_step_) return;
  recorder_.between_steps([&] {
    add_left_out(sync_.setup().steps);
    add_served();
    end_rounds(sync_.setup().steps);
  });
  recorder_.align_clocks();
}

void StepLog::add_part(StepRecord record) {
  const bool finite = std::isfinite(record.gradient_squares) || !transport_.device().computes();
  record.parts = parts_;
  if (!rhythm_.has_batch_gradient) record.gradient_squares = kUnknown;
  recorder_.add(record);
  if (!finite) fail_for_sum(transport_, syncs_, record.step);
}

// The collector waits for a part from each worker. These make no rows.
void StepLog::add_left_out(int64_t until) {
  if (rhythm_.backup_workers == 0 || !sync_.is_worker()) return;
  for (int64_t step = std::exchange(next_step_, until + 1); step < until; ++step)
    add_part({.step = step, .rank = recorder_.rank()});
}

void StepLog::add_served() {
  const int64_t rank = recorder_.rank();
  for (const ServedStep& served : sync_.take_served()) {
    for (const auto& [worker, staleness] : served.pushes) {
      recorder_.add(UpdateRecord{served.step, worker, rank, staleness});
    }
    add_part({.step = served.step, .rank = rank, .gradient_squares = served.squares});
  }
}

// Every rank ends a round of messages for each step, even for one that it had no turn in.
void StepLog::end_rounds(int64_t until) {
  for (; rounds_ < until; ++rounds_) recorder_.add_messages(0, rounds_, true);
}

}  // namespace synclab
