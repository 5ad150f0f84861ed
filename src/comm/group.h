// The ranks that take part in something, in the order by which algorithms number them.
#pragma once

#include <algorithm>
#include <map>
#include <numeric>
#include <utility>
#include <vector>

namespace synclab {

// By rank, its node, where each node has `size` consecutive ranks.
inline std::vector<int> equal_nodes(int ranks, int size) {
  std::vector<int> nodes(ranks);
  for (int rank = 0; rank < ranks; ++rank) nodes[rank] = rank / size;
  return nodes;
}

class Group {
 public:
  Group() = default;
  explicit Group(std::vector<int> ranks) : ranks_(std::move(ranks)) {}

  static Group of_first(int count) {
    std::vector<int> ranks(count);
    std::iota(ranks.begin(), ranks.end(), 0);
    return Group(std::move(ranks));
  }

  int size() const { return static_cast<int>(ranks_.size()); }
  int operator[](int index) const { return ranks_[index]; }
  const std::vector<int>& ranks() const { return ranks_; }

  // -1 for a rank that is not a member.
  int index_of(int rank) const {
    const auto found = std::ranges::find(ranks_, rank);
    return found == ranks_.end() ? -1 : static_cast<int>(found - ranks_.begin());
  }
  bool contains(int rank) const { return index_of(rank) >= 0; }

  // The members' numbers, node by node in the order of their first members. `node_of` is by rank.
  std::vector<std::vector<int>> by_node(const std::vector<int>& node_of) const {
    std::vector<std::vector<int>> nodes;
    std::map<int, size_t> places;
    for (int member = 0; member < size(); ++member) {
      const auto [place, is_new] = places.try_emplace(node_of[ranks_[member]], nodes.size());
      if (is_new) nodes.emplace_back();
      nodes[place->second].push_back(member);
    }
    return nodes;
  }

  Group without(int rank) const {
    Group rest = *this;
    std::erase(rest.ranks_, rank);
    return rest;
  }

 private:
  std::vector<int> ranks_;
};

}  // namespace synclab
