// Gradient sync by any all-reduce: buckets are summed in order, and every worker runs the
// whole optimiser on the same sums, so their parameters stay equal bit for bit.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "train/gradient_sync.h"
#include "train/operation_queue.h"

namespace synclab {

class AllReduceSync final : public GradientSync {
 public:
  AllReduceSync(Transport& transport, SyncSetup setup, std::unique_ptr<AllReduce> all_reduce);

  void progress() override;
  double measure() override;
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

  OperationQueue queue_;

  std::optional<Optimizer> optimizer_;
  std::vector<Range> pieces_;
  std::vector<int64_t> pieces_before_;  // by bucket, and the total
  int64_t optimised_ = 0;
  std::optional<double> squares_;
};

}  // namespace synclab
