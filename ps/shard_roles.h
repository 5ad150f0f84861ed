// Who talks to whom. For each shard the ranks form a tree: the server is its root, and workers push
// to it directly, or through one delegate in each node, in each site, or both (teams.h).
#pragma once

#include <optional>
#include <vector>

#include "ps/options.h"
#include "ps/sharding.h"
#include "sync/gradient_sync.h"

namespace synclab::ps {

// The tags of one edge of a tree. Two ranks can be each other's parent, so the two directions have
// their own; and a delegate has a block of them for each shard that it relays.
struct Tags {
  static constexpr int kFirstNote = Tag::kSlots / 2;  // the control channel's lower half is taken
  static constexpr int kMostBlocks = (Tag::kSlots - kFirstNote) / 2;

  Channel channel = Channel::gradients;
  int block = 0;
  int depth = 1;  // of the shard that has most

  Tag push(int64_t position) const {
    return {channel, 2 * (block * depth + static_cast<int>(position % depth))};
  }
  Tag pull(int64_t position) const { return {channel, push(position).slot + 1}; }
  Tag note_up() const { return {Channel::control, kFirstNote + 2 * block}; }
  Tag note_down() const { return {Channel::control, note_up().slot + 1}; }
};

// This rank's place in the tree of one shard.
struct ShardRole {
  Shard shard;
  int parent = -1;  // none for the server
  std::vector<int> children;
  Tags up;
  Tags down;
  int depth = 1;  // chunks in flight on each edge
};

// Whether answers are messages of their own, for which a server keeps the sums of its whole shard.
// If not, it sums, updates and replies in one operation of the transport. `nodes` is by rank.
// `keeps_copy` says that its parameters differ from those of the workers, in age or in format.
bool answers_apart(const Options& options, const Placement& placement,
                   const std::vector<int>& nodes, bool keeps_copy, bool clips);

struct ShardRoles {
  // `chunk_bytes` is the largest message.
  ShardRoles(const Transport& transport, const SyncSetup& setup, const Options& options,
             int64_t chunk_bytes);

  Group servers;
  int largest_shard = 0;
  std::optional<ShardRole> serving;
  std::vector<ShardRole> pushing;

  bool pulls_apart = false;  // see answers_apart()

  // Whether this rank's server works on its worker's arrays. If not, that worker is one more child.
  bool shares_arrays = false;
};

// The servers' shares, in whole numbers. `nodes` is by rank.
std::vector<int64_t> shares_of(const Options& options, const Placement& placement,
                               const std::vector<int>& nodes);

// The largest message for a gradient of `bytes`, given that `chunk_bytes` is allowed.
int64_t limit_chunk_bytes(const Options& options, const Placement& placement, int64_t bytes,
                          int64_t chunk_bytes);

// Where a worker's answers arrive. Parameters come as the model uses them, unless the wire is
// narrower.
Buffer answers_of(const SyncSetup& setup);

}  // namespace synclab::ps
