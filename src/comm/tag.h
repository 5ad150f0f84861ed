// What keeps the messages of different users of a Transport apart.
#pragma once

#include <cstdint>

#include "comm/fabric.h"

namespace synclab {

// Who is talking. Each channel has its own tags, and its traffic is counted apart.
enum class Channel : uint8_t {
  control,
  records,
  routes,  // where tokens go
  calibration,
  gradients,
  tensor_parallel,  // gradients of tensors that tensor parallelism cuts
  tied,             // gradients of a table that both ends of a pipeline hold
  experts,          // their gradients and weights
  tokens,
  activations,
  slices = tensor_parallel  // deprecated
};

// The numbers after those are for the library's communicators.
inline constexpr int kChannels = 16;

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

}  // namespace synclab
