// The parameter server under ssp and async, where ranks are not in step.
//
// Under ssp a worker takes its own part of every step. Under async the first server deals the parts
// out to whoever asks, so a fast worker does more of them and each sample is still used once.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "ps/parameter_server.h"
#include "ps/stale_server.h"

namespace synclab::ps {

class Stale final : public ParameterServer {
 public:
  // Collective. Needs an optimiser that does not clip.
  Stale(Transport& transport, SyncSetup setup, const Options& options, int64_t chunk_bytes);

  Rhythm rhythm() const override;
  bool in_flight() const override { return server_ || GradientSync::in_flight(); }
  std::optional<Turn> next_turn() override;
  std::vector<ServedStep> take_served() override;
  TrainingState state() const override {
    return {.pieces = server_ ? server_->state() : std::vector<PieceState>()};
  }

 private:
  struct Asker {
    Request request;  // its question, or the answer
    int64_t turn = 0;
    bool is_answered = true;
  };

  void serve(int buckets) override;
  double on_finish_step(std::optional<double> all_squares) override;
  void share_final_model();
  void deal();
  int64_t draw();
  int64_t all_turns() const { return setup().steps * setup().workers.size(); }

  std::optional<StaleServer> server_;
  int64_t turns_taken_ = setup().first_step;
  int64_t turn_ = 0;
  std::vector<Request> notes_;  // by client
  std::array<Request, 2> drawing_;

  std::vector<Asker> askers_;  // on the dealer, by worker
  int64_t dealt_ = setup().first_step * setup().workers.size();
};

}  // namespace synclab::ps
