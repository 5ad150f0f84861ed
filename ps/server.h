// The bulk-synchronous server of one shard. It never blocks, so one rank can be worker and server
// at once.
//
// For each chunk it sums all pushes, runs the optimiser and answers with the new parameters: where
// it can, as one operation of the transport. When clipping, the update must wait for the norm of
// the whole gradient, so it only sums, and answers after publish().
//
// Under compression it only sums, in fp32, and encodes the sum for its answer. What that leaves
// out stays for the next step's (Tang and others, 2019).
#pragma once

#include <optional>
#include <vector>

#include "ps/children.h"
#include "ps/chunk_schedule.h"
#include "ps/launches.h"

namespace synclab::ps {

class Server {
 public:
  // What a server holds that does not share a worker's arrays. Making it is collective.
  struct Memory {
    Memory(Transport& transport, const SyncSetup& setup, const ShardRoles& roles);

    Buffer parameters;
    Allocation sums;
    Buffer working;  // the parameters in bf16, for answers that the sums have no room for
  };

  Server(Transport& transport, const SyncSetup& setup, const Options& options,
         const ShardRoles& roles, Memory memory);

  void begin_step(int64_t step);

  // Serves the buckets below `buckets`; a worker's own gradients must be ready for those. `pending`
  // is as in ChunkSchedule.
  void advance(int buckets, std::vector<int64_t>& pending);

  bool has_summed_all() { return children_.summed() == shard_.size(); }
  bool is_settled() const { return schedule_.is_settled(); }

  // This shard's part of the gradient's sum of squares, once all is summed.
  double squares();

  // When clipping: updates the shard, given the sum of squares over all shards.
  void publish(double all_squares);

  std::vector<PieceState> state() const;
  const Buffer& residual() const { return residual_; }

 private:
  ReduceSpec reduction_at(int64_t position);
  void feed_back(ReduceSpec& reduction, int64_t position);
  int64_t count_updated();
  void update(Stream stream, int64_t position);

  Buffer sum_at(int64_t position) const;
  Buffer gradient_at(Stream stream, int64_t position);
  Buffer parameters_of(int64_t chunk) const { return memory_.parameters.slice(places_[chunk]); }
  Buffer parameters_at(int64_t position) const { return parameters_of(schedule_[position]); }
  Buffer answer_at(int64_t position) const;

  Device& device_;
  SpanLog& spans_;
  const SyncSetup& setup_;
  const ShardRoles& roles_;
  const Shard& shard_;
  ChunkSchedule schedule_;
  Children children_;

  Memory memory_;
  std::vector<Range> places_;  // by chunk: where it lies in that memory
  int64_t largest_chunk_;
  Allocation decoded_;
  Allocation residual_;                 // under compression
  std::vector<Range> residual_places_;  // by chunk, in blocks

  std::optional<Optimizer> optimizer_;
  Launches updates_;
};

}  // namespace synclab::ps
