#include "ps/shard_roles.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "core/error.h"
#include "ps/teams.h"

namespace synclab::ps {
namespace {

std::vector<Shard> make_shards(const SyncSetup& setup, const Options& options,
                               std::span<const int64_t> shares, int64_t chunk_bytes) {
  // An all-reduce measures the norm in blocks from a bucket's start. With the same blocks here,
  // clipping too gives the same bits.
  const bool exact = setup.wire.type == ElementType::fixed64 && setup.clips();
  const Sharding sharding{setup.buckets, shares,
                          std::max<int64_t>(1, chunk_bytes / element_bytes(setup.element_type())),
                          exact ? kernels::kBlock : 1};
  if (!options.whole_tensors) return sharding.by_bytes();
  std::vector<Range> tensors(setup.tensors.size());
  std::ranges::transform(setup.tensors, tensors.begin(), &Tensor::range);
  if (tensors.empty()) {
    tensors = setup.buckets;
    std::ranges::sort(tensors, {}, &Range::end);
  }
  return sharding.by_tensor(tensors);
}

// Whether dedicated servers, across a network, have more pushers than the transport sums in one
// pass. A reduction then goes through its pushers batch by batch, and replies only after the last.
// A server's chunks in flight would all push together and then all reply together, so its port
// would receive and send by turns. It answers apart instead. Under hybrid, that pays only beyond
// four batches.
bool has_crowded_servers(const Placement& placement, const std::vector<int>& nodes, int pushers) {
  const int dedicated = placement.dedicated().size();
  const int batches = dedicated == placement.servers.size() ? 1 : 4;
  return std::ranges::max(nodes) > 0 && dedicated > 0 &&
         pushers > batches * Transport::kPeersAtOnce;
}

// The depth of the largest shard, with which a whole number for the smallest comes nearest to
// `ratio`. Few are better, since they fill and drain sooner.
int64_t depth_in_ratio(double ratio, int64_t fewest, int64_t limit) {
  constexpr double kNearEnough = 0.02;
  int64_t best = limit;
  double least_error = 1;
  for (auto few = static_cast<double>(fewest); least_error > kNearEnough; ++few) {
    const int64_t many = std::llround(few * ratio);
    if (many > limit) break;
    const double error = std::abs(static_cast<double>(many) / few / ratio - 1);
    if (error >= least_error) continue;
    best = many;
    least_error = error;
  }
  return best;
}

// By shard. Flows that share a port get rates in proportion to what they have in flight, so shards
// of unequal share need depths in proportion too, or the small ones would finish first and leave
// their ports idle.
std::vector<int> choose_depths(const Transport& transport, const Options& options, int blocks,
                               bool needs_few, int64_t across_sites,
                               std::span<const int64_t> shares) {
  constexpr int64_t kMostDepth = 32;
  if (blocks > Tags::kMostBlocks) {
    refuse("--{0}-reduce takes up to {1} servers for each worker of a {0}; lower --shards",
           options.node_reduce ? "node" : "site", Tags::kMostBlocks - 1);
  }
  int64_t usual = transport.pipeline_depth();
  if (!options.is_synchronous()) usual = 4;  // each chunk in flight needs a copy
  if (needs_few) usual = 2;                  // the second hides the latency of the first
  usual = std::max(usual, across_sites);

  const int64_t largest = std::ranges::max(shares);
  int64_t smallest = largest;
  for (const int64_t share : shares) smallest = share > 0 ? std::min(smallest, share) : smallest;
  const int64_t limit = std::min(kMostDepth, int64_t{Tag::kSlots / 2 / blocks});
  const int64_t most =
      smallest == largest
          ? std::min(usual, limit)
          : depth_in_ratio(static_cast<double>(largest) / static_cast<double>(smallest),
                           std::max(std::min<int64_t>(usual, 4), across_sites), limit);
  std::vector<int> depth(shares.size());
  std::ranges::transform(shares, depth.begin(), [&](int64_t share) {
    return static_cast<int>(std::max<int64_t>(1, (most * share + largest / 2) / largest));
  });
  return depth;
}

// The depth at which the connections that leave a site keep its link full through the latency: of
// two halves, one is summed while the other travels. Each shard has a connection from each site.
int64_t depth_across_sites(const Options& options, const std::vector<Shard>& shards,
                           ElementType wire) {
  if (!options.site_reduce()) return 1;
  double chunks_bytes = 0;
  for (const Shard& shard : shards)
    chunks_bytes += static_cast<double>(shard.largest_chunk() * element_bytes(wire));
  const double sites = std::ranges::max(options.sites) + 1;
  const double leaving = std::max(1.0, chunks_bytes * (sites - 1) / sites);
  return std::llround(std::min(std::ceil(2 * options.site_bytes_in_flight / leaving), 1e6)) + 1;
}

}  // namespace

// A dedicated server has nothing to send until its first chunk is in, and nothing to receive while
// its last goes out. With c chunks it so takes 1 + 1/c times what its port needs for the bytes.
// Chunks are therefore cut down until a shard has 32, which costs 3%, but stay worth a message.
// A site's link idles likewise, while the first chunks are summed and the last are handed out.
// Hybrid has more in flight, and needs more: 256, and for a small shard chunks of half the size.
int64_t limit_chunk_bytes(const Options& options, const Placement& placement, int64_t bytes,
                          int64_t chunk_bytes) {
  constexpr int64_t kLeastBytes = 64 << 10;
  const int dedicated = placement.dedicated().size();
  if (dedicated == 0 && !options.site_reduce()) return chunk_bytes;
  const int64_t shard = bytes / placement.servers.size();
  if (dedicated == 0 || dedicated == placement.servers.size())
    return std::min(chunk_bytes, std::max(kLeastBytes, shard / 32));
  const int64_t least = std::clamp(shard / 64, kLeastBytes / 2, kLeastBytes);
  return std::min(chunk_bytes, std::max(least, shard / 256));
}

// Of S sites, one that serves the share x pushes 1 - x of the model and answers with (S - 1) x. So
// from three sites on, the busiest link carries least if all serve the same.
std::vector<int64_t> shares_of(const Options& options, const Placement& placement,
                               const std::vector<int>& nodes) {
  std::vector<int64_t> parts = shares(placement, team_numbers(options, nodes));
  if (!options.site_reduce() || std::ranges::max(options.sites) < 2) return parts;
  const auto site_of = [&](int shard) { return options.sites[placement.servers[shard]]; };
  std::map<int, int64_t> totals;
  for (int i = 0; i < std::ssize(parts); ++i) totals[site_of(i)] += parts[i];
  const auto is_as_first = [&](const auto& site) { return site.second == totals.begin()->second; };
  if (std::ranges::all_of(totals, is_as_first)) return parts;
  constexpr int64_t kWhole = 1 << 16;
  for (int i = 0; i < std::ssize(parts); ++i)
    parts[i] = ceil_div(parts[i] * kWhole, std::max<int64_t>(1, totals[site_of(i)]));
  return parts;
}

bool answers_apart(const Options& options, const Placement& placement,
                   const std::vector<int>& nodes, bool keeps_copy, bool clips) {
  if (keeps_copy || clips || options.stagger || options.site_reduce()) return true;
  const int workers = placement.workers.size();
  if (options.node_reduce && std::ssize(placement.workers.by_node(nodes)) < workers) return true;
  return has_crowded_servers(placement, nodes, workers);
}

ShardRoles::ShardRoles(const Transport& transport, const SyncSetup& setup, const Options& options,
                       int64_t chunk_bytes) {
  const int me = transport.rank();
  const Placement placement = options.placement.among(setup.workers);
  servers = placement.servers;
  const std::vector<int64_t> parts = shares_of(options, placement, transport.nodes());
  int64_t bytes = 0;
  for (const Range& bucket : setup.buckets)
    bytes += bucket.count * element_bytes(setup.element_type());
  std::vector<Shard> shards =
      make_shards(setup, options, parts, limit_chunk_bytes(options, placement, bytes, chunk_bytes));
  largest_shard =
      static_cast<int>(std::ranges::max_element(shards, {}, &Shard::size) - shards.begin());
  const Teams teams(options, placement, transport.nodes());
  const bool works = placement.workers.contains(me);

  const bool keeps_copy = !options.is_synchronous() ||
                          (setup.optimizer && (setup.converts() || setup.mixes_precision()));
  pulls_apart = answers_apart(options, placement, transport.nodes(), keeps_copy, setup.clips());
  shares_arrays = works && !keeps_copy;
  const bool needs_few =
      options.stagger || (placement.dedicated().size() == servers.size() &&
                          has_crowded_servers(placement, transport.nodes(), teams.pushers()));
  std::vector<int> depth =
      choose_depths(transport, options, teams.most_blocks(), needs_few,
                    depth_across_sites(options, shards, setup.element_type()), parts);
  const Tags direct{setup.channel, 0, std::ranges::max(depth)};
  for (size_t i = 0; i < depth.size(); ++i) {
    depth[i] = static_cast<int>(std::clamp<int64_t>(shards[i].size(), 1, depth[i]));
  }

  const int mine = servers.index_of(me);
  if (mine >= 0) {
    serving = {shards[mine], -1, teams.children_of(me, mine), direct, direct, depth[mine]};
    if (shares_arrays) std::erase(serving->children, me);
  }

  // Each worker too begins with a different server.
  const int first = setup.workers.index_of(me);
  pushing.reserve(works ? servers.size() : 0);
  for (int i = 0; works && i < servers.size(); ++i) {
    const int shard = (first + i) % servers.size();
    if (shard == mine && shares_arrays) continue;
    const int parent = teams.parent_of(me, shard);
    const auto tags_at = [&](int rank) {
      return Tags{setup.channel, teams.block_at(rank, shard), direct.depth};
    };
    pushing.push_back({std::move(shards[shard]), parent,
                       shard == mine ? std::vector<int>() : teams.children_of(me, shard),
                       tags_at(parent), tags_at(me), depth[shard]});
  }
}

Buffer answers_of(const SyncSetup& setup) {
  if (!setup.optimizer) return setup.travelling();
  const bool is_narrower = setup.wire.type == ElementType::bf16 && !setup.mixes_precision();
  return is_narrower ? setup.wire : setup.parameters;
}

}  // namespace synclab::ps
