// What moves bytes between ranks: UCX, MPI or the simulator. Backends do not use a Fabric
// directly but through Transport, which adds reductions, the mapped path, counting and deadlines.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/attributes.h"
#include "core/interface.h"
#include "device/buffer.h"

namespace synclab {

// MPI promises no more tags than this.
inline constexpr int kTags = 1 << 15;

// One send or receive. Its owner keeps it in place until it has completed.
struct Message {
  static constexpr int64_t kTooLong = -1;  // more came than `data` holds
  static constexpr int64_t kBroken = -2;   // the connection failed

  int peer = 0;
  int tag = 0;
  Buffer data;
  bool is_payload = false;  // not control or records
  int64_t moved_bytes = 0;
  std::vector<Message*>* completions = nullptr;

  void complete(int64_t bytes) {
    moved_bytes = bytes;
    completions->push_back(this);
  }
};

// Registered, zeroed host memory that every rank has allocated together.
struct Region {
  std::byte* local = nullptr;
  std::vector<std::byte*> of_neighbours;  // where theirs appear here; null if it cannot be mapped
};

class Fabric : public Interface {
 public:
  // Messages between two ranks with one tag match in the order of posting, and may complete in
  // any order, in these calls or in progress(). A rank does not send to itself.
  virtual void send(Message& message) = 0;
  virtual void receive(Message& message) = 0;
  virtual void progress() = 0;

  // All ranks call this together, each with its own size. The memory lasts until close().
  virtual Region allocate(int64_t bytes, std::span<const int> neighbours) = 0;

  // Tells a neighbour that mapped memory holds news. Only a rank that does not poll needs it.
  virtual void wake(int /*peer*/) {}

  // The orderly end, which all ranks reach together.
  virtual void close() = 0;

  // The other end: after an error, lets go of the messages in flight, whose owners are gone.
  virtual void abandon() {}

  virtual bool carries(MemoryKind kind) const { return kind == MemoryKind::host; }

  // What connects this rank to a peer, as "transport/device"; empty where the fabric cannot tell.
  virtual std::vector<std::string> lanes(int /*peer*/) { return {}; }

  // The devices, such as "mlx5_0", that can read and write such memory themselves; nothing where
  // the fabric cannot tell.
  virtual std::optional<std::vector<std::string>> devices_for(MemoryKind /*kind*/) { return {}; }

  virtual Attributes describe() = 0;
};

}  // namespace synclab
