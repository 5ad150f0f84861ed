#include "collectives/verifier.h"

#include <algorithm>
#include <bitset>

#include "core/error.h"
#include "core/random.h"
#include "core/text.h"

namespace synclab {
namespace {

using enum Step::Kind;
using Ranks = std::bitset<kMostVerifiedRanks>;

std::string name_of(const Ranks& ranks) {
  std::vector<int> listed;
  for (int rank = 0; rank < kMostVerifiedRanks; ++rank) {
    if (ranks[rank]) listed.push_back(rank);
  }
  return name_ranks(listed);
}

std::string name_of(const Step& step) {
  constexpr std::array kVerbs{"send {} to {}", "receive {} from {}", "reduce {} from {}",
                              "send {} to {}", "reduce {} from {}",  "swap {} with {}"};
  const Range chunks = step.chunks;
  std::vector<int> peers = step.peers;
  std::ranges::sort(peers);
  return fmt::format(fmt::runtime(kVerbs[static_cast<int>(step.kind)]),
                     chunks.count == 1
                         ? fmt::format("chunk {}", chunks.begin)
                         : fmt::format("chunks {}-{}", chunks.begin, chunks.end() - 1),
                     name_ranks(peers));
}

// What a chunk holds on a rank.
struct Symbol {
  Ranks terms;
  Ranks doubled;
  uint64_t order = 0;  // a fingerprint of how the terms were bracketed; a + b is b + a

  void add(const Symbol& other) {
    doubled |= other.doubled | (terms & other.terms);
    terms |= other.terms;
    order = scramble(scramble(order) + scramble(other.order));
  }
};

// Steps further apart than the window are ordered by the window itself.
void check_races(const Plan& plan, int rank) {
  std::vector<uint32_t> follows = plan.waits_for;  // at first directly, then by any chain
  for (int i = 0; i < std::ssize(plan.steps); ++i) {
    for (int earlier = i - 1; earlier > std::max(-1, i - Plan::kWindow); --earlier) {
      if ((follows[i] >> (earlier - i + Plan::kWindow) & 1) != 0) {
        follows[i] |= follows[earlier] >> (i - earlier);
      } else if (Plan::conflict(plan.steps[i], plan.steps[earlier])) {
        fail("race on rank {}: nothing orders '{}' and '{}'", rank, name_of(plan.steps[earlier]),
             name_of(plan.steps[i]));
      }
    }
  }
}

class SymbolicRun {
 public:
  explicit SymbolicRun(std::span<const Plan> plans) : plans_(plans), ranks_(plans.size()) {
    for (int rank = 0; rank < size(); ++rank) {
      ranks_[rank].done.resize(plans[rank].steps.size());
      ranks_[rank].chunks.assign(plans[0].cut.chunks, {Ranks().set(rank), {}, uint64_t(rank) + 1});
    }
  }

  void run() {
    for (bool moved = true; moved;) {
      moved = false;
      for (int rank = 0; rank < size(); ++rank) {
        for (int i = ranks_[rank].first; i < window_end(rank); ++i) {
          moved = try_to_receive(rank, i) || moved;
        }
      }
    }
    check_all_ended();
  }

  void check_results(Collective collective) const {
    Ranks everyone;
    std::vector<int> owners(plans_[0].cut.chunks, -1);
    for (int rank = 0; rank < size(); ++rank) {
      everyone.set(rank);
      for (const int chunk : plans_[rank].owned) owners[chunk] = rank;
    }
    const bool sums =
        collective == Collective::all_reduce || collective == Collective::reduce_scatter;
    for (int chunk = 0; chunk < std::ssize(owners); ++chunk) {
      const int owner = owners[chunk];
      if (owner < 0) fail("chunk {} has no owner", chunk);
      for (int rank = 0; rank < size(); ++rank) {
        if (collective == Collective::reduce_scatter && rank != owner) continue;
        check_terms(chunk, rank, sums ? everyone : Ranks().set(owner));
      }
      for (int rank = 1; collective == Collective::all_reduce && rank < size(); ++rank) {
        if (ranks_[rank].chunks[chunk].order == ranks_[0].chunks[chunk].order) continue;
        fail("chunk {} is added in another order on rank {} than on rank 0, so their bits differ",
             chunk, rank);
      }
    }
  }

 private:
  struct RankState {
    int first = 0;  // the earliest step that is not done
    std::vector<bool> done;
    std::vector<Symbol> chunks;
  };

  int size() const { return static_cast<int>(plans_.size()); }

  int window_end(int rank) const {
    return std::min<int>(ranks_[rank].first + Plan::kWindow, std::ssize(plans_[rank].steps));
  }

  bool in_flight(int rank, int index) const {
    for (int earlier = ranks_[rank].first; earlier < index; ++earlier) {
      const bool waits = (plans_[rank].waits_for[index] >> (earlier - index + Plan::kWindow) & 1);
      if (waits && !ranks_[rank].done[earlier]) return false;
    }
    return !ranks_[rank].done[index];
  }

  // The step of `peer` that the transport would match with this one, or -1.
  int find_send(int peer, int rank, const Step& step) const {
    for (int i = ranks_[peer].first; i < window_end(peer); ++i) {
      const Step& theirs = plans_[peer].steps[i];
      if (!theirs.sends() || theirs.peers[0] != rank ||
          Plan::tag_of(theirs) != Plan::tag_of(step) || !in_flight(peer, i)) {
        continue;
      }
      const Step::Kind fitting = step.kind == reduce_and_reply ? send_for_reply : send;
      if (theirs.chunks == step.chunks && theirs.kind == (step.swaps() ? swap : fitting)) return i;
      fail("rank {}'s '{}' meets rank {}'s '{}', which is not its counterpart", rank, name_of(step),
           peer, name_of(theirs));
    }
    return -1;
  }

  bool try_to_receive(int rank, int index) {
    const Step& step = plans_[rank].steps[index];
    if (!step.receives() || !in_flight(rank, index)) return false;
    sends_.clear();
    for (const int peer : step.peers) {
      sends_.push_back(find_send(peer, rank, step));
      if (sends_.back() < 0) return false;
    }
    for (int64_t chunk = step.chunks.begin; chunk < step.chunks.end(); ++chunk) {
      Symbol& mine = ranks_[rank].chunks[chunk];
      for (const int peer : step.peers) {
        const Symbol& theirs = ranks_[peer].chunks[chunk];
        step.kind == receive ? static_cast<void>(mine = theirs) : mine.add(theirs);
      }
      if (step.kind != reduce_and_reply && !step.swaps()) continue;
      for (const int peer : step.peers) ranks_[peer].chunks[chunk] = mine;
    }
    finish(rank, index);
    for (size_t i = 0; i < sends_.size(); ++i) finish(step.peers[i], sends_[i]);
    return true;
  }

  void finish(int rank, int index) {
    RankState& state = ranks_[rank];
    state.done[index] = true;
    while (state.first < std::ssize(state.done) && state.done[state.first]) ++state.first;
  }

  void check_all_ended() const {
    std::vector<std::string> waits;
    for (int rank = 0; rank < size(); ++rank) {
      if (ranks_[rank].first == window_end(rank)) continue;
      waits.push_back(fmt::format("rank {} waits to {}", rank,
                                  name_of(plans_[rank].steps[ranks_[rank].first])));
    }
    if (!waits.empty()) fail_with_deadlock(std::move(waits));
  }

  void check_terms(int chunk, int rank, const Ranks& expected) const {
    const Symbol& symbol = ranks_[rank].chunks[chunk];
    std::vector<std::string> faults;
    const auto note = [&](const Ranks& ranks, const char* text) {
      if (ranks.any()) faults.push_back(fmt::format(fmt::runtime(text), name_of(ranks)));
    };
    note(expected & ~symbol.terms, "lacks the data of {}");
    note(symbol.doubled, "has the data of {} more than once");
    note(symbol.terms & ~expected, "holds the data of {} instead");
    if (!faults.empty()) fail("chunk {} on rank {} {}", chunk, rank, join(faults, ", and "));
  }

  std::span<const Plan> plans_;
  std::vector<RankState> ranks_;
  std::vector<int> sends_;
};

}  // namespace

void fail_with_deadlock(std::vector<std::string> waits) {
  constexpr size_t kMostNamed = 4;
  if (waits.size() > kMostNamed) {
    waits[kMostNamed] = fmt::format("{} more wait too", waits.size() - kMostNamed);
    waits.resize(kMostNamed + 1);
  }
  fail("deadlock: {}", join(waits, "; "));
}

std::string find_fault(std::span<const Plan> plans, Collective collective) {
  try {
    for (int rank = 0; rank < std::ssize(plans); ++rank) check_races(plans[rank], rank);
    SymbolicRun run(plans);
    run.run();
    run.check_results(collective);
  } catch (const Error& fault) {
    return fault.what();
  }
  return "";
}

}  // namespace synclab
