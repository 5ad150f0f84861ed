// Gradient sync by any all-reduce: buckets are summed in order, and every worker runs the
// whole optimiser on the same sums, so their parameters stay equal bit for bit.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "sync/gradient_sync.h"
#include "sync/operation_queue.h"

namespace synclab {

class AllReduceSync final : public GradientSync {
 public:
  AllReduceSync(Transport& transport, SyncSetup setup, std::unique_ptr<AllReduce> all_reduce);

  void progress() override;
  bool in_flight() const override { return !is_stream_ordered() && GradientSync::in_flight(); }
  double measure() override;
  bool is_stream_ordered() const override { return queue_.is_stream_ordered(); }
  const double* queue_measure() override;
  void queue_finish(const double* all_squares) override;
  const char* operation() const override { return queue_.collective().operation(); }
  bool is_counted() const override { return queue_.collective().is_counted(); }
  std::vector<Range> owned(int bucket) const override {
    return queue_.collective().owned(setup().travelling().slice(setup().buckets[bucket]));
  }

  TrainingState state() const override;

 private:
  void on_begin_step() override;
  double on_finish_step(std::optional<double> all_squares) override;
  void advance() override;
  bool optimise_one_piece();
  void update(int64_t piece);
  void update_clipped();

  OperationQueue queue_;

  std::optional<Optimizer> optimizer_;
  Allocation master_;
  std::vector<Range> pieces_;
  std::vector<int64_t> pieces_before_;  // by bucket, and the total
  int64_t optimised_ = 0;
  std::optional<double> squares_;
  bool is_clipped_ = false;  // in this step

  // If it is stream-ordered.
  std::optional<Event> queued_;  // the end of this step's work so far
  const double* queued_squares_ = nullptr;
};

}  // namespace synclab
