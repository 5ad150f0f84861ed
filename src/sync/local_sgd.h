// Local SGD (Stich, 2019) on any backend: each worker runs its own optimiser on its own samples,
// and every few steps the parameters are averaged.
//
// What the backend sums is each worker's change since the last average, times its share of the
// batch. Changes are small, so they keep their precision in any wire format.
#pragma once

#include <memory>
#include <optional>

#include "sync/gradient_sync.h"

namespace synclab {

class LocalSgd final : public GradientSync {
 public:
  // Collective. Averages in every step that ends a `period`.
  LocalSgd(Transport& transport, const SyncSetup& setup, const MakeSync& make, int64_t period,
           double share);

  void settle() override;
  Rhythm rhythm() const override { return {.period = period_, .has_batch_gradient = false}; }
  void progress() override;
  void progress_beside() override {
    if (averages_) backend_->progress_beside();
  }
  bool in_flight() const override { return averages_ && backend_->in_flight(); }
  const char* operation() const override { return backend_->operation(); }
  bool is_counted() const override { return backend_->is_counted(); }
  std::span<const OperationTimes> times() const override {
    return averages_ ? backend_->times() : std::span<const OperationTimes>();
  }
  double take_encode_s() override { return backend_->take_encode_s(); }

  TrainingState state() const override;
  std::vector<Buffer> own_state() const override { return backend_->own_state(); }

 private:
  void on_begin_step() override;
  double on_finish_step(std::optional<double> all_squares) override;
  void advance() override;
  void send_change(int bucket);
  void take_average();

  std::unique_ptr<GradientSync> backend_;
  int64_t period_;
  float share_;
  std::optional<Optimizer> optimizer_;
  Allocation master_;
  Allocation average_;
  bool averages_ = false;  // in this step
};

}  // namespace synclab
