// A rank's gradient syncs: one for each group that it works for or serves. All go through the
// same backend, at the same time.
#pragma once

#include <optional>
#include <vector>

#include "comm/control.h"
#include "train/checkpoint/checkpoint.h"
#include "train/parallel/activation_links.h"
#include "train/parallel/parameter_groups.h"
#include "train/train_options.h"

namespace synclab {

class SyncSet {
 public:
  struct Part {
    const ParameterGroup& group;
    std::unique_ptr<GradientSync> sync;
  };

  // Collective. `precision` is the model's, and `make_sum` serves for the gradient's norm.
  SyncSet(Transport& transport, const ParameterGroups& parameter_groups, const SyncChoice& backend,
          const TrainOptions& options, const Weights& weights, int64_t first_step,
          ElementType precision, const ActivationLinks::MakeSum& make_sum);

  const ParameterGroups& parameter_groups() const { return parameter_groups_; }
  const std::vector<Part>& parts() const { return parts_; }

  // The one that sets the rhythm.
  GradientSync& common() const { return *parts_.front().sync; }

  Rhythm rhythm() const;

  // This rank's; 0 if there are none.
  int island() const { return parameter_groups_.mesh().island_of(transport_.rank()); }

  void begin_step(int64_t step);
  bool in_flight() const;
  void progress();

  // A ProgressThread's poll.
  double progress_beside();

  // Whether the rest of the step could be queued, so that finish_step() only waits for it.
  bool queue_finish();

  // As GradientSync's. Collective when clipping, which goes by the norm of all parts.
  double finish_step();

  // As a Stopwatch's, of all parts' updates, and of their compression.
  double take_update_s();
  double take_encode_s();

  // ---- Between islands. Without any, these do nothing.

  // By part.
  std::span<const std::unique_ptr<Diloco>> dilocos() const { return dilocos_; }
  bool syncs_islands_after(int64_t step) const;
  void begin_islands(int64_t step);   // after begin_step()
  void finish_islands(int64_t step);  // after finish_step()

  // Whether a sync is under way when so many steps are done. A pause would let it go on for free.
  bool is_busy_at(int64_t done) const { return !dilocos_.empty() && diloco_.fragment_away(done); }

  // As Diloco's. Collective. Plain local SGD keeps no state from before its closing average, so
  // settle() makes that too.
  void settle();
  void close();

  // ---- Between steps

  // Lets a forward pass borrow the parameters. Under ZeRO's third stage it gathers them anew.
  void begin_evaluation(int64_t step);

  // As GradientSync's, of all parts.
  std::vector<Buffer> own_state() const;

  // Returns once all ranks have called it.
  void meet(const char* what);

  // Collective. Of the whole model, with this worker's own values wherever it has them. It does not
  // depend on how the model is cut.
  std::optional<uint64_t> checksum();

 private:
  uint64_t checksum_of(const Part& part);

  // Calls visit(sync) for those that others' waits must keep moving.
  template <class Visit>
  void for_each_open(Visit visit) const;

  Transport& transport_;
  const ParameterGroups& parameter_groups_;
  std::vector<Part> parts_;
  std::vector<GradientSync*> open_;  // of the parts' syncs
  DilocoOptions diloco_;
  std::vector<std::unique_ptr<Diloco>> dilocos_;
  Group in_step_;  // the ranks that share the gradient's norm
  Control control_;

  // Where the device clips by a norm of which other parts or ranks have shares.
  std::unique_ptr<AllReduce> norm_sum_;
  Allocation squares_;      // the total, and then this rank's share of each part
  bool is_queued_ = false;  // the rest of this step
};

// Moves a rank's share of the training state to a checkpoint, and back.
// Over all ranks, each element is written once. `header` has no extents yet.
struct OwnState {
  int rank = 0;
  std::vector<float> values;  // those of SyncSet::own_state(), end to end
};
OwnState download_own_state(Device& device, const SyncSet& syncs, int rank);
void load_own_state(Device& device, const SyncSet& syncs, int rank, Checkpoint& checkpoint);
void save_state(Device& device, const SyncSet& syncs, std::span<const float> model_state,
                const OwnState& own, PartHeader header, const std::filesystem::path& path);

// The parameters are in place already: a backend starts from them as from any weights.
void load_moments(Device& device, const SyncSet& syncs, Checkpoint& checkpoint);

}  // namespace synclab
