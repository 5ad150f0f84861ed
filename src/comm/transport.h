// The one way in which backends talk: non-blocking sends, receives and receive-and-reduces.
//
// Between neighbours that map each other's arenas, the receiver works on the sender's memory in a
// single pass. Elsewhere the fabric carries the data. Callers cannot tell the two apart, so no
// backend has an advantage over another.
//
// Matching: operations between two ranks with one tag match in the order of posting, and must be
// of one size. One with a reply or several peers has its tag to itself until it is done.
// A rank may talk to itself, which is not counted as traffic.
// Nothing moves unless somebody calls progress(). After an exception, only abandon() is allowed.
#pragma once

#include <array>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "comm/context.h"
#include "comm/fabric.h"
#include "comm/mapped/mapped_path.h"
#include "comm/request.h"
#include "comm/scratch_pool.h"
#include "comm/span_log.h"
#include "comm/staging/stager.h"
#include "comm/traffic.h"
#include "device/device.h"

namespace synclab {

struct TransportOptions {
  bool mapped = true;
  int ranks_per_node = 0;     // consecutive ranks; 0 makes each host a node
  bool always_stage = false;  // even where the fabric could carry device memory
};

// Each rank's node.
std::vector<int> assign_nodes(const Context& context, int ranks_per_node);

// How payload gets from this rank to a peer.
enum class MemoryPath {
  mapped,    // the receiver reads this rank's host memory
  messages,  // the fabric carries host memory
  ipc,       // the receiver's GPU reads this rank's device memory
  direct,    // the fabric carries device memory
  staged,    // device memory is copied through pinned host memory
};

const char* name_of(MemoryPath path);

class Transport : public Interface {
 public:
  // One pass of a reduction sums this many peers. It also bounds the reduction's receive buffers.
  static constexpr int64_t kPeersAtOnce = kernels::Arrays<float>::kMost - 1;

  // Collective.
  Transport(Context& context, Device& device, std::unique_ptr<Fabric> fabric,
            const TransportOptions& options);

  Context& context() const { return context_; }
  Device& device() const { return device_; }
  int rank() const { return rank_; }
  int size() const { return static_cast<int>(nodes_.size()); }
  const std::vector<int>& nodes() const { return nodes_; }  // by rank
  bool maps(int peer) const { return peer != rank_ && mapped_.reaches(peer); }
  bool maps_all() const { return mapped_.is_complete(); }  // every rank every other
  Traffic& traffic() { return traffic_; }
  SpanLog& spans() { return spans_; }
  MemoryPath path_to(int peer) const;
  std::vector<std::string> lanes_to(int peer) { return fabric_->lanes(peer); }
  std::optional<std::vector<std::string>> devices_for(MemoryKind kind) {
    return fabric_->devices_for(kind);
  }

  // Collective.
  Attributes describe();

  // Pinned copies for this transport, and for a library that cannot take device memory either.
  Stager& stager() { return stager_; }

  // How many messages to one peer a pipeline should keep in flight; the same on all ranks. On a
  // fabric each may hold a receive buffer, and a few fill the link. Offers of mapped memory cost
  // nothing, and with many, a rank that looks in only between kernels finds a whole bucket.
  int pipeline_depth() const { return mapped_.is_complete() ? 32 : 4; }

  // A zeroed arena, which lasts until close(). All ranks call this together, each with its own
  // count, which may be 0.
  Buffer allocate(int64_t count, ElementType type = ElementType::f32) {
    return mapped_.allocate(count, type);
  }

  // The same place in the arena of a peer that this rank maps.
  Buffer counterpart(int peer, const Buffer& mine) const { return mapped_.counterpart(peer, mine); }

  // Lets a channel send from `own`, which is host memory outside the arenas, until the next call.
  // What a neighbour must read of it is copied to the same place in `staging`, and a reply comes
  // back that way. The rest is summed where it lies, and the neighbour sees no difference.
  void stage_through(Channel channel, const Buffer& own, const Buffer& staging) {
    staged_[static_cast<int>(channel)] = {own, staging};
  }

  void send(Request& request, int peer, Tag tag, const Buffer& data);
  void receive(Request& request, int peer, Tag tag, const Buffer& data);

  // For a message whose size only its sender knows. The request tells how much came.
  void receive_up_to(Request& request, int peer, Tag tag, const Buffer& room);

  // Sends `data` to a reduction that replies, and is done when the result is in `reply`, which
  // may be `data` itself.
  void send_for_reply(Request& request, int peer, Tag tag, const Buffer& data, const Buffer& reply);

  // Sends `data` once a reduction that takes its peers one by one calls for it. A fabric would
  // otherwise send what it can at once.
  void send_in_turn(Request& request, int peer, Tag tag, const Buffer& data);

  void reduce(Request& request, Tag tag, const ReduceSpec& reduction);
  void receive_reduce(Request& request, Tag tag, const struct Reduction& reduction);  // deprecated

  // This rank and the one of `peer` both call this, and both end with the sum of their `data`, once
  // both their requests are done.
  void swap_and_sum(std::array<Request, 2>& requests, std::span<const int, 1> peer, Tag tag,
                    const Buffer& data);

  // Moves things on a little, without waiting. True if anything happened.
  bool progress();

  // The same, but sure to look for records too, which progress() does only now and then.
  bool progress_all();

  // Changes whenever progress() has taken in anything.
  uint64_t activity() const { return activity_; }

  // Makes progress until `done()`, which may post more. Throws, naming `what()` and the peers
  // that are missing, once nothing has happened for the context's timeout.
  template <class Done, class What>
  void wait_until(Done done, What what) {
    for (Patience patience;;) {
      // Either call may take in what the other waits for, so only a round without news may idle.
      const uint64_t before = activity_;
      if (background_) background_();
      if (done()) return;
      if (progress() || activity_ != before) {
        patience = {};
      } else if (!context_.idle(patience)) {
        context_.time_out(what(), missing_peers());
      }
    }
  }

  // What must keep moving during any wait, where several things are under way at once. `work` must
  // not wait itself. An empty one ends this.
  void in_background(std::function<void()> work) { background_ = std::move(work); }

  // One round of what wait_until() keeps moving, for a wait elsewhere.
  void keep_moving() {
    do {
      if (background_) background_();
    } while (progress_all());
  }

  void wait(Request& request, const char* what) {
    wait_until([&] { return request.done(); }, [&] { return what; });
  }

  // Those that open transfers wait for; this rank itself stands for its device.
  std::vector<int> missing_peers() const;

  void close();
  void abandon() { fabric_->abandon(); }

 private:
  bool takes_mapped_path(const Transfer& transfer) const {
    return transfer.peer == rank_ || (transfer.is_payload && mapped_.reaches(transfer.peer) &&
                                      !transfer.request->as_message_);
  }

  void begin(Request& request, Tag tag, std::span<const int> peers, Request::Stage stage,
             const Buffer& data);
  void post_send(Request& request, int peer, Tag tag, const Buffer& data,
                 const std::optional<Buffer>& reply);
  enum class Purpose { data, reply, call };
  void start_transfer(Transfer& transfer, bool incoming, Purpose purpose, const Buffer& data);
  void offer(Transfer& transfer);
  Buffer staged(Channel channel, const Buffer& data) const;
  void end_transfer(Transfer& transfer);
  void next_stage(Request& request);

  void gather_batch(Request& request);
  void sum_batch(Request& request);
  template <class Work>
  void launch_sum(const Request& request, Work work);
  void end_batch(Request& request);
  void reply_to_batch(Request& request);
  void count(const Transfer& transfer, bool incoming, bool is_reply, bool with_reply);

  Context& context_;
  Device& device_;
  Stager stager_;
  bool stages_;
  std::unique_ptr<Fabric> fabric_;
  int rank_;
  std::vector<int> nodes_;
  MappedPath mapped_;
  ScratchPool scratch_;
  Traffic traffic_;
  SpanLog spans_{context_, device_};

  std::vector<Message*> completed_;
  std::vector<Request*> gathered_;   // whose batch is there to be summed
  std::vector<Request*> summing_;    // waiting for the device
  std::vector<int> open_transfers_;  // by peer
  int on_fabric_ = 0;                // transfers that the fabric carries, records aside
  unsigned polls_ = 0;
  uint64_t activity_ = 0;  // calls of progress() in which anything happened
  std::function<void()> background_;
  std::array<std::pair<Buffer, Buffer>, kChannels> staged_;  // the own memory, and its staging
};

}  // namespace synclab
