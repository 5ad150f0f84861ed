// What stands behind a Communicator: it turns each call into the stages of an operation.
#pragma once

#include <map>
#include <memory>
#include <utility>

#include "comm/all_to_all.h"
#include "runtime/bare_collectives.h"
#include "synclab/operation.h"
#include "synclab/small_all_gather.h"
#include "synclab/synclab.h"

namespace synclab {

class JobState;

class CommunicatorState : public std::enable_shared_from_this<CommunicatorState> {
 public:
  // Of an arena, for the caller's own memory. A larger all-reduce goes through it in parts.
  static constexpr int64_t kStagingBytes = 1 << 20;
  static constexpr int kTags = Tag::kSlots - kCollectiveSlots.count - 1;  // of messages

  // `id` is the same on all members, and differs from that of any other communicator.
  CommunicatorState(JobState& job, Group group, Channel channel, uint64_t id,
                    const Buffer& staging);

  int rank() const { return rank_; }
  int size() const { return group_.size(); }
  Channel channel() const { return channel_; }
  bool is_world() const { return id_ == 0; }

  // Sets up the backend, for which MPI and NCCL wait for all members.
  void connect();
  void disconnect();

  // A collective works in place on `count` elements. `input` goes to `input_at` of them first, and
  // `output` comes from `output_at`. `home` is the caller's memory that can serve, if any.
  struct InPlace {
    int64_t count = 0;
    Buffer input;
    int64_t input_at = 0;
    Buffer output;
    int64_t output_at = 0;
    std::optional<Buffer> home;
  };

  std::shared_ptr<Operation> collective(Collective kind, const InPlace& arrays, int root = 0);

  // Of floats, under the job's compression; or for kNoBucket in its wire's blocks, with no
  // feedback.
  static constexpr int kNoBucket = -1;
  std::shared_ptr<Operation> compressed_sum(const Buffer& values, int bucket,
                                            std::vector<TensorShape> tensors);

  std::shared_ptr<Operation> all_to_all(std::vector<PeerBuffer> out, std::vector<PeerBuffer> in);
  std::shared_ptr<Operation> message(bool sends, const Buffer& data, int peer, int tag);
  std::shared_ptr<Operation> barrier();
  std::shared_ptr<Operation> split(int color, int key);
  std::shared_ptr<Operation> create_group(std::span<const int> members);

 private:
  struct Bucket {
    std::vector<TensorShape> tensors;
    std::unique_ptr<Compressor> compressor;
    std::unique_ptr<AllReduce> sum;      // its own, where servers keep a residual for it
    std::array<Allocation, 2> messages;  // by round
    Allocation near;                     // the values, where the device cannot reach the caller's
    bool is_new = true;                  // to the servers
  };

  void prepare(Bucket& bucket, const CompressionScheme& scheme, const Buffer& values,
               bool feeds_back);
  void tell_servers(const Buffer& data, int bucket, bool is_new);
  void on_device(Operation& operation, const std::function<void()>& launch);

  std::shared_ptr<Operation> begin(const char* name, int64_t bytes);
  void gather(Operation& operation, const std::function<SmallAllGather::Values()>& mine);
  void copy(Operation& operation, const std::function<std::pair<Buffer, Buffer>()>& from_and_to);
  void convert_wire(const Buffer& from, const Buffer& to);
  void choose_memory(const InPlace& arrays, ElementType type, const char* name);
  void sum_in_parts(Operation& operation, int bucket = kNoBucket);
  void start_part(int bucket);
  std::string algorithm_of(const AllReduce& collective) const;
  void run_other(Operation& operation, Collective kind, int root);
  std::shared_ptr<CommunicatorState> join(Group members, uint64_t used_channels, uint64_t id);

  JobState& job_;
  Transport& transport_;
  Group group_;
  int rank_;
  Channel channel_;
  uint64_t id_;
  bool maps_members_ = true;
  bool servers_know_members_ = false;

  // Of the collective that runs.
  Buffer staging_;
  Allocation scratch_;
  Buffer work_;
  Buffer rest_;  // of work_, that has yet to be summed
  AllReduce* summing_ = nullptr;
  Event copied_;
  Allocation misfit_;  // see RangeCheck

  SmallAllGather gather_;
  std::unique_ptr<AllReduce> all_reduce_;
  std::map<std::pair<Collective, int>, OtherCollective> others_;  // by kind and root
  std::unique_ptr<AllToAll> all_to_all_;
  std::map<int, Bucket> buckets_;
};

}  // namespace synclab
