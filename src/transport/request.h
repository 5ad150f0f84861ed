// An operation of the Transport while it is in flight.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "device/device.h"
#include "transport/fabric.h"

namespace synclab {

// A message up to this size reaches a neighbour in one hand-over of cache lines, where the mapped
// path takes three: the offer, the data and the answer.
inline constexpr int64_t kInlineBytes = 512;

// Who is talking. Each channel has its own tags, and its traffic is counted apart.
enum class Channel : uint8_t {
  control,
  records,
  routes,  // where tokens go
  calibration,
  gradients,
  slices,   // gradients of tensors that tensor parallelism cuts
  tied,     // gradients of a table that both ends of a pipeline hold
  experts,  // their gradients and weights
  tokens,
  activations
};
inline constexpr int kChannels = 10;

// Payload lies in arenas and may take the mapped path. All but calibration's is counted.
constexpr bool carries_payload(Channel channel) { return channel >= Channel::calibration; }
constexpr bool is_counted(Channel channel) { return channel >= Channel::gradients; }

constexpr const char* purpose_of(Channel counted) {
  if (counted == Channel::activations) return "activations";
  return counted == Channel::tokens ? "tokens" : "gradients";
}

// Slots name places in a window, never steps, so a run cannot use them up.
struct Tag {
  static constexpr int kSlots = 1024;

  Channel channel = Channel::control;
  int slot = 0;

  // As a fabric and the records know it.
  constexpr int number(bool is_reply = false) const {
    static_assert(kChannels * kSlots * 2 <= kTags);
    return (static_cast<int>(channel) * kSlots + slot) * 2 + (is_reply ? 1 : 0);
  }
  static constexpr Channel channel_of(int number) {
    return static_cast<Channel>(number / 2 / kSlots);
  }
};

class Request;

// A receive-and-reduce: sum = [sum +] the peers' data, added in the order of `peers`, in the format
// of `sum`.
struct Reduction {
  std::span<const int> peers;
  Buffer sum;
  bool include_own = true;  // whether what `sum` holds is the first term

  // Also updates `parameters` by the sum, in the same pass. `sum` is then only scratch.
  const kernels::UpdateRule* update = nullptr;
  Buffer parameters;

  // Each peer gets the result back (the parameters, after an update). It used send_for_reply.
  bool reply = false;

  // Calls on one peer at a time, instead of hearing several. They use send_in_turn.
  bool one_by_one = false;
};

// A request's business with one peer.
struct Leg : Message {
  Request* request = nullptr;
  bool incoming = false;
  double posted_s = 0;

  Buffer contribution;           // where the peer's data can be read, once it is there
  std::optional<Buffer> answer;  // on the mapped path, where the peer wants its reply
  void* ticket = nullptr;        // on the mapped path, what `done` hands back
  int scratch = -1;              // the receive slot in use
};

// The caller owns a request, keeps it in place until it is done, and may then use it again; from
// the second use on, that allocates nothing.
class Request {
 public:
  bool done() const { return stage_ == Stage::done; }

  // What a receive that is done has got.
  int64_t received_bytes() const { return legs_[0].data.bytes(); }

  // Each time it becomes done, `ticket` is added to `inbox`: for an owner of too many to look at.
  void announce_to(std::vector<int>* inbox, int ticket) {
    inbox_ = inbox;
    ticket_ = ticket;
  }

 private:
  friend class Transport;

  void finish() {
    stage_ = Stage::done;
    if (inbox_ != nullptr) inbox_->push_back(ticket_);
  }

  enum class Stage : uint8_t {
    done,
    awaiting_turn,
    sending,
    gathering,
    summing,
    replying,
    awaiting_reply
  };

  Stage stage_ = Stage::done;
  Tag tag_;
  bool as_message_ = false;  // even to a neighbour
  int unfinished_ = 0;       // legs that this stage still waits for
  std::vector<Leg> legs_;
  std::vector<Leg> call_;  // the one with which a reduction tells a peer that it is its turn
  std::vector<int>* inbox_ = nullptr;
  int ticket_ = 0;

  // Of a send.
  Buffer held_;  // until it is called for
  std::optional<Buffer> reply_;
  Request* follower_ = nullptr;  // a reduction that must not write its buffer yet

  bool takes_less_ = false;  // of a receive
  Reduction reduction_;
  kernels::UpdateRule rule_;
  Range batch_;   // the legs being summed, or answered
  Event summed_;  // on the device
};

}  // namespace synclab
