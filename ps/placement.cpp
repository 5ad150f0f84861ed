#include "ps/placement.h"

#include <map>
#include <set>

#include "core/error.h"

namespace synclab::ps {
namespace {

void check_listed(const std::vector<int>& listed, int ranks, std::optional<int> shards) {
  std::set<int> seen;
  for (const int rank : listed) {
    if (rank < 0 || rank >= ranks) {
      refuse("--server-ranks names rank {}, but the ranks are 0 to {}", rank, ranks - 1);
    }
    if (!seen.insert(rank).second) refuse("--server-ranks names rank {} twice", rank);
  }
  if (shards && *shards != std::ssize(listed)) {
    refuse("--shards is {}, but --server-ranks names {}; drop --shards", *shards, listed.size());
  }
}

}  // namespace

Placement place(PlacementKind kind, int ranks, std::optional<int> shards,
                const std::vector<int>& server_ranks) {
  const bool dedicated = kind != PlacementKind::colocated;
  if (!server_ranks.empty()) check_listed(server_ranks, ranks, shards);
  const int count = server_ranks.empty() ? shards.value_or(dedicated ? 1 : ranks)
                                         : static_cast<int>(server_ranks.size());
  if (count > ranks) {
    refuse("--shards {} is more shards than the {} rank{}; lower it or start more ranks", count,
           ranks, ranks == 1 ? "" : "s");
  }
  if (dedicated && count == ranks) {
    refuse("--placement {} with --shards {} leaves no rank to be a worker; start at least {} ranks",
           kind == PlacementKind::hybrid ? "hybrid" : "dedicated", count, count + 1);
  }

  std::vector<int> servers = server_ranks;
  for (int i = static_cast<int>(servers.size()); i < count; ++i) {
    servers.push_back(dedicated ? ranks - count + i : static_cast<int>(int64_t{i} * ranks / count));
  }
  Group workers = Group::of_first(ranks);
  for (const int server : servers) {
    if (dedicated) workers = workers.without(server);
  }
  if (kind == PlacementKind::hybrid) {
    servers.insert(servers.begin(), workers.ranks().begin(), workers.ranks().end());
  }
  return {workers, Group(servers)};
}

Group Placement::dedicated() const {
  std::vector<int> working = workers.ranks();
  std::ranges::sort(working);
  std::vector<int> ranks = servers.ranks();
  std::erase_if(ranks, [&](int rank) { return std::ranges::binary_search(working, rank); });
  return Group(ranks);
}

Placement Placement::among(const Group& some) const {
  if (some.size() == workers.size()) return *this;
  std::vector<int> kept = servers.ranks();
  std::vector<bool> is_left_out(std::ranges::max(workers.ranks()) + 1);
  for (const int rank : workers.ranks()) is_left_out[rank] = true;
  for (const int rank : some.ranks()) is_left_out.at(rank) = false;
  std::erase_if(kept,
                [&](int rank) { return rank < std::ssize(is_left_out) && is_left_out[rank]; });
  return {some, kept.empty() ? some : Group(kept)};
}

std::vector<int> spread_over_nodes(const std::vector<int>& nodes, int count) {
  std::vector<std::vector<int>> left =
      Group::of_first(static_cast<int>(nodes.size())).by_node(nodes);
  std::vector<int> taken;
  while (std::ssize(taken) < count && !left.empty()) {
    const int64_t turns = std::min(count - std::ssize(taken), std::ssize(left));
    for (int64_t turn = 0; turn < turns; ++turn) {
      std::vector<int>& node = left[turn * std::ssize(left) / turns];
      taken.push_back(node.back());
      node.pop_back();
    }
    std::erase(left, std::vector<int>());
  }
  std::ranges::sort(taken);
  return taken;
}

// BytePS (Jiang and others, 2020), for n working ports and k spare ones. With shares w and s, a
// worker's port sends (1 - w) + (n - 1) w of the model and a spare one n s. These are equal, and
// n w + k s = 1, when w : s = (n - k) : 2 (n - 1). From k = n on, the workers hold nothing.
std::vector<int64_t> shares(const Placement& placement, const std::vector<int>& ports) {
  constexpr int64_t kDivisible = 5040;  // among the servers behind a port
  std::vector<bool> works(ports.size());
  for (const int rank : placement.workers.ranks()) works[ports[rank]] = true;
  std::map<int, int64_t> servers_at;
  for (const int rank : placement.servers.ranks()) ++servers_at[ports[rank]];
  const int64_t n = std::count(works.begin(), works.end(), true);
  const int64_t k = std::ranges::count_if(servers_at, [&](auto at) { return !works[at.first]; });

  std::vector<int64_t> result(placement.servers.size(), 1);
  if (k == 0 || k == std::ssize(servers_at)) return result;
  for (int i = 0; i < placement.servers.size(); ++i) {
    const int port = ports[placement.servers[i]];
    const int64_t share =
        works[port] ? std::max<int64_t>(0, n - k) : std::max<int64_t>(1, 2 * (n - 1));
    result[i] = share * kDivisible / servers_at[port];
  }
  return result;
}

}  // namespace synclab::ps
