// Carries a worker's activations to its partners: sums over the tensor-parallel ranks, and
// messages between the stages of a pipeline.
#pragma once

#include <array>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "comm/all_reduce.h"
#include "comm/control.h"
#include "record/recorder.h"
#include "sync/stopwatch.h"
#include "train/parallel/device_mesh.h"

namespace synclab {

class ActivationLinks final : public ModelParallelGroup {
 public:
  // What sums buffers of up to so many floats over a group, with these slots of the channel.
  using MakeSum =
      std::function<std::unique_ptr<AllReduce>(const Group&, int64_t count, Range slots)>;

  // The arrays of `count` floats that a worker needs.
  static int arrays(const DeviceMesh& mesh) {
    return (mesh.tp_size > 1 ? 1 : 0) + (mesh.pp_size > 1 ? 4 : 0);
  }

  // Collective. Only a worker may use it. The last argument is ignored.
  ActivationLinks(Transport& transport, const DeviceMesh& mesh, int64_t count,
                  const MakeSum& make_sum, const std::function<double()>& updates_s = {});

  void begin_step(int64_t step, int64_t micro_batches);
  void begin_forward_only(int64_t step, int64_t micro_batches);

  float* term() override { return term_.floats(); }
  void all_reduce(View part, int64_t count, int layer, Phase phase) override;
  void send_values(Phase phase, View values, int64_t count) override;
  void receive_values(Phase phase, View values, int64_t count) override;

  void sum(int64_t count, int layer, Phase phase) override {
    all_reduce(term_, count, layer, phase);
  }
  void send(Phase phase, const float* values, int64_t count) override {
    send_values(phase, values, count);
  }
  void receive(Phase phase, float* values, int64_t count) override {
    receive_values(phase, values, count);
  }

  // Moves messages on without waiting.
  void progress();

  // Until the compute stream has caught up, or has got to an event, with communication moving on.
  void wait_for_device();
  void wait_for(Event event);

  // Waits until all stages have ended their backward passes.
  void flush();

  // Of the sums, which hold up the compute stream.
  Stopwatch& exposed() { return exposed_; }

  // Since the last call: how long other stages held it up, less what the optimiser filled. So
  // nothing is left to take off.
  double take_bubble_s() { return bubble_.take_s(); }
  double take_filled_s() { return 0; }

  // Between steps.
  void record(Recorder& recorder);
  void forget();  // the records and times of what was no step

 private:
  // Both ends of the messages that go one way.
  struct Way {
    Buffer outgoing;
    Buffer incoming;
    Request sending;
    Request receiving;
    int64_t expected = 0;  // messages of this step that have no receive yet
    int64_t open = -1;     // the record of the send under way
  };

  // A stream-ordered sum, whose record gets its times after the step.
  struct QueuedSum {
    size_t record;
    Stamp start;
    Stamp end;
  };

  int neighbour(Phase phase, int hops) const;
  void wait_for_stages(std::string_view operation, int peer, const std::function<void()>& wait);
  void look();
  void expect(Phase phase, int64_t micro_batches);
  void listen(Phase phase);
  int64_t next_id(int worker);

  Transport& transport_;
  DeviceMesh mesh_;
  int worker_;
  MeshCoordinate coordinate_;
  Buffer term_;
  std::unique_ptr<AllReduce> sum_;
  std::array<Way, 2> ways_;
  Control control_;
  Stopwatch exposed_;
  Stopwatch bubble_;

  int64_t step_ = 0;
  int64_t operations_ = 0;
  std::vector<OperationRecord> records_;
  std::vector<QueuedSum> queued_;
};

}  // namespace synclab
