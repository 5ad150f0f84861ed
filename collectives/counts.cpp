#include "collectives/counts.h"

#include <algorithm>
#include <bit>
#include <set>
#include <tuple>

namespace synclab {
namespace {

// Gives each message the first round in which its data is there and both ranks are free.
class Rounds {
 public:
  Rounds(int64_t ranks, int chunks) : ranks_(ranks, {.ready = std::vector<int64_t>(chunks)}) {}

  void add(int rank, const Step& step) {
    for (const int peer : step.peers) {
      const int64_t in = send(step.chunks, peer, rank);
      if (step.swaps()) arrive(step.chunks, peer, send(step.chunks, rank, peer));
      arrive(step.chunks, rank, in);
    }
    if (step.kind != Step::Kind::reduce_and_reply) return;
    for (const int peer : step.peers) arrive(step.chunks, peer, send(step.chunks, rank, peer));
  }

  Counts counts() const {
    Counts all = counts_;
    all.bytes = static_cast<double>(std::ranges::max(ranks_, {}, &Rank::chunks_sent).chunks_sent) /
                static_cast<double>(ranks_[0].ready.size());
    return all;
  }

 private:
  struct Rank {
    std::vector<int64_t> ready;  // by chunk: the round after which it stands as it does
    std::set<int64_t> sending;
    std::set<int64_t> receiving;
    int64_t chunks_sent = 0;
  };

  int64_t send(Range chunks, int from, int to) {
    Rank& sender = ranks_[from];
    int64_t round =
        1 + std::ranges::max(std::span(sender.ready).subspan(chunks.begin, chunks.count));
    while (sender.sending.contains(round) || ranks_[to].receiving.contains(round)) ++round;
    sender.sending.insert(round);
    ranks_[to].receiving.insert(round);
    sender.chunks_sent += chunks.count;
    counts_.messages += 1;
    counts_.steps = std::max(counts_.steps, round);
    return round;
  }

  void arrive(Range chunks, int rank, int64_t round) {
    for (int64_t& ready : std::span(ranks_[rank].ready).subspan(chunks.begin, chunks.count)) {
      ready = std::max(ready, round);
    }
  }

  std::vector<Rank> ranks_;
  Counts counts_;
};

}  // namespace

Counts count(std::span<const Plan> plans) {
  std::vector<std::pair<const Step*, int>> transfers;  // each by its receiver
  for (int rank = 0; rank < std::ssize(plans); ++rank) {
    for (const Step& step : plans[rank].steps) {
      if (step.swaps() ? rank < step.peers[0] : step.receives())
        transfers.emplace_back(&step, rank);
    }
  }
  std::ranges::sort(transfers, {}, [](const auto& transfer) {
    return std::tie(transfer.first->turn, transfer.first->chunks.begin);
  });
  Rounds rounds(std::ssize(plans), plans[0].cut.chunks);
  for (const auto& [step, rank] : transfers) rounds.add(rank, *step);
  return rounds.counts();
}

// The ranks that know of one rank's data at most double in a round. All but one rank must speak,
// or be told; in an all-reduce, both. And each element leaves all ranks but one, or comes to them.
Counts lower_bounds(Collective collective, int ranks) {
  const int64_t steps = std::bit_width(static_cast<unsigned>(ranks - 1));
  const int64_t phases = collective == Collective::all_reduce ? 2 : 1;
  const double bytes = static_cast<double>(phases * (ranks - 1)) / ranks;
  return {steps, phases * (ranks - 1),
          collective == Collective::broadcast && ranks > 1 ? 1 : bytes};
}

}  // namespace synclab
