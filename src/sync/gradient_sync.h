// The one interface behind which a parameter server and a collective are interchangeable.
//
// Every rank, worker or not, calls begin_step() and finish_step() once a turn. In between, a worker
// borrows each bucket's parameters and gradients, and releases the gradients in bucket order. After
// finish_step() its parameters are those of its next turn: the backend decides where the optimiser
// runs. Without an optimiser, as in a benchmark, each worker's gradients hold the sum instead.
//
// A backend must write only the five pure virtual functions.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "sync/bucket_times.h"
#include "sync/stopwatch.h"
#include "sync/sync_setup.h"

namespace synclab {

// One worker's part of one step's batch.
struct Turn {
  int64_t step = 0;
  int part = 0;
};

// How a backend departs from steps that all ranks begin and end together.
struct Rhythm {
  static constexpr int64_t kNever = -1;

  // The next forward pass may run before finish_step(); it waits for each bucket as it borrows it.
  bool finishes_late = false;

  // A worker's operation waits for the other workers' of this many steps before.
  int64_t lag = 0;

  // If not 0, ranks are out of step, and this many servers report through take_served().
  int servers_apart = 0;

  // Steps from one exchange to the next.
  int64_t period = 1;

  // Whether the gradient of a whole batch ever exists, and so has a norm.
  bool has_batch_gradient = true;

  // So many workers take no part in each step's operations: they come late, or leave the step out.
  int backup_workers = 0;
};

// What became of a worker's gradient.
struct PushOutcome {
  double weight = 1;     // 0 if it was dropped
  bool is_late = false;  // its step went on without it
};

// A step as a server that is out of step saw it.
struct ServedStep {
  struct Push {
    int rank;
    int64_t staleness;  // the most of any chunk
  };

  int64_t step = 0;
  double squares = 0;
  std::vector<Push> pushes;
};

// What a rank's optimiser holds, and how that stands to the other ranks'.
struct TrainingState {
  enum class Kind {
    shard,       // no other rank has these pieces
    alike,       // every worker has them
    own_moments  // likewise, but with moments of its own
  };

  Kind kind = Kind::shard;
  std::vector<PieceState> pieces;
};

class GradientSync : public Interface {
 public:
  void begin_step(int64_t step);
  virtual Buffer acquire_parameters(int bucket);
  virtual Buffer acquire_gradients(int bucket);
  virtual void release_gradients(int bucket, bool last_micro_batch);

  // Moves communication on without waiting; and whether that has anything to do.
  virtual void progress();
  virtual bool in_flight() const { return ended_ < released_; }

  // The same for a progress thread, which must leave the optimiser and the stopwatches alone.
  virtual void progress_beside() { advance(); }

  // For a backend that wraps this one: posts what can be posted, and tells what is done.
  void catch_up() { advance(); }
  bool has_ended(int bucket) const { return has_ended_[bucket]; }

  // Returns this rank's share of the gradient's sum of squares: over all ranks, each element
  // counts once.
  //
  // To clip several gradients by one norm, measure() each, which waits until it is summed and
  // returns the same share, and pass the total over all of them and all ranks.
  double finish_step(std::optional<double> all_squares = std::nullopt);
  virtual double measure() { return 0; }

  // Collective. After the last step: makes the workers' parameters equal, where they are not.
  virtual void settle() {}

  // Between steps, to save it or to fill it in.
  virtual TrainingState state() const = 0;

  // Likewise what fits only this rank, in a run that is laid out as this one: such as residuals.
  virtual std::vector<Buffer> own_state() const { return {}; }

  const SyncSetup& setup() const { return setup_; }
  bool is_worker() const { return worker_index_ >= 0; }
  int worker_index() const { return worker_index_; }

  // ---- For the records

  virtual const char* operation() const = 0;        // what they call this backend's operations
  virtual bool is_counted() const { return true; }  // false if the gradients bypass the Transport
  Stopwatch& updates() { return updates_; }         // the optimiser's passes outside a reduction
  virtual double take_encode_s() { return 0; }      // as a Stopwatch's, of compressing and back

  // For the step that has just finished, by bucket unless they say otherwise. Empty on a rank that
  // took no part.
  virtual std::span<const OperationTimes> times() const { return times_; }

  // ---- For workers that are not in step

  virtual Rhythm rhythm() const { return {}; }
  virtual std::vector<ServedStep> take_served() { return {}; }
  virtual PushOutcome outcome() const { return {}; }  // of the turn that has just finished

  // Nothing once the setup's steps are over, and this rank is no longer needed.
  virtual std::optional<Turn> next_turn();

  // ---- For sharded state

  // A pass is about to reach this bucket's layers.
  virtual void approach(int /*bucket*/, Phase /*phase*/) {}

  // Whether acquire_parameters() would have to wait.
  virtual bool is_away(int bucket) const { return bucket < released_ && !has_ended(bucket); }

  // Whether a bucket's gradients stay from one micro-batch to the next.
  bool keeps_gradients() const { return setup_.zero < 2; }

  // Empty where no rank has them all.
  virtual Buffer all_parameters() const { return setup_.parameters; }

  // ---- For NCCL

  // True if the rest of a step can be queued on the device, so that finish_step() only waits for
  // it. queue_measure() then queues all up to the sum of the squares of what this rank's optimiser
  // owns, and returns where the device will have that. queue_finish() takes the total likewise.
  virtual bool is_stream_ordered() const { return false; }
  virtual const double* queue_measure() { return nullptr; }
  virtual void queue_finish(const double* /*all_squares*/) {}

  // ---- For bare sums, without an optimiser

  virtual std::vector<Range> owned(int /*bucket*/) const { return {}; }  // as in AllReduce

  // Between steps: the next sums other memory of the same size.
  void set_gradients(const Buffer& gradients) { setup_.gradients = gradients; }

 protected:
  // Collective. Refuses ranks that do not agree on the sizes.
  GradientSync(Transport& transport, SyncSetup setup);

  virtual void on_begin_step() = 0;
  virtual double on_finish_step(std::optional<double> all_squares) = 0;

  // Posts what can be posted, and takes note of what is done.
  virtual void advance() = 0;

  template <class Done>
  void wait_until(Done done) {
    transport_.wait_until(
        [&] {
          advance();
          return done();
        },
        [&] { return whereabouts(); });
  }

  Transport& transport() const { return transport_; }
  int64_t step() const { return step_; }
  int buckets() const { return static_cast<int>(setup_.buckets.size()); }

  // So many buckets are released, are ready to go, and have ended. A released bucket is ready once
  // the device has computed it, and is done with its parameters.
  int released() const { return released_; }
  int ready();
  int ended() const { return ended_; }

  // The bucket's result is in `came`. If that is in a wire format, it is decoded into `result`.
  void end_bucket(int bucket, const Buffer& came, const Buffer& result,
                  const char* choice = nullptr);

  // For a stream-ordered operation: what it is queued behind, and that it has reached its end.
  Event release_of(int bucket) const { return releases_[bucket].event(); }
  void end_bucket_at(int bucket, Event end);

  // The parameters in fp32: the setup's own, or under mixed precision a new copy.
  Allocation make_master_weights() const;

  // Puts a bucket's gradients into the wire format, and takes note of any that do not fit it.
  void encode(int bucket, const Buffer& gradients, const Buffer& wire);

  // A resumed worker must start from what a step would have left it with, rounded by the way.
  void round_if_resumed(const Buffer& parameters, const Buffer& wire);

  // The first that has not ended, for the message of a wait that times out.
  virtual int open_bucket() const;

 private:
  void check_range();
  std::string whereabouts() const;

  Transport& transport_;
  SyncSetup setup_;
  int worker_index_;
  int64_t turns_;
  int64_t step_ = 0;
  int released_ = 0;
  int ready_ = 0;
  int ended_ = 0;
  std::vector<bool> has_ended_;
  std::vector<OperationTimes> times_;
  std::vector<Stamp> releases_;
  std::vector<uint64_t> ranges_;  // for a profiler
  Stopwatch updates_;
  Allocation misfit_;  // where a gradient did not fit the wire format
  Allocation host_misfit_;
  Event misfit_copied_;
};

// Collective.
using MakeSync = std::function<std::unique_ptr<GradientSync>(SyncSetup)>;

}  // namespace synclab
