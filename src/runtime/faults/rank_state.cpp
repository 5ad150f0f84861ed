#include "runtime/faults/rank_state.h"

#include <algorithm>
#include <csignal>
#include <set>
#include <tuple>

#include "core/text.h"
#include "core/units.h"

namespace synclab {
namespace {

using enum RankState::State;
using Ranks = std::vector<int>;

template <class Test>
Ranks ranks_where(const RankStates& states, Test test) {
  Ranks ranks;
  for (const auto& [rank, rank_state] : states) {
    if (test(rank, rank_state)) ranks.push_back(rank);
  }
  return ranks;
}

// "rank 2 waits", or "ranks 0-1 wait".
std::string with_verb(const Ranks& ranks, std::string_view one, std::string_view several) {
  return fmt::format("{} {}", name_ranks(ranks), ranks.size() == 1 ? one : several);
}

bool waits_for_device(int rank, const RankState& rank_state) {
  return rank_state.peers == Ranks{rank};
}

// The ranks for which those that timed out wait, directly or through others, and themselves.
std::set<int> follow_waits(const RankStates& states) {
  Ranks open = ranks_in(states, timed_out);
  std::set<int> reached(open.begin(), open.end());
  while (!open.empty()) {
    const auto found = states.find(open.back());
    open.pop_back();
    if (found == states.end() || !found->second.waits()) continue;
    if (found->second.peers.empty()) {
      for (const auto& [rank, rank_state] : states) reached.insert(rank);
      break;
    }
    for (const int peer : found->second.peers) {
      if (reached.insert(peer).second) open.push_back(peer);
    }
  }
  return reached;
}

// The place of the waiter that knows best: it names a culprit, and has waited the longest.
const std::string& place_of_wait(const RankStates& states, const Ranks& waiters,
                                 const Ranks& culprits) {
  const int first_waiter = std::ranges::min(waiters, {}, [&](int rank) {
    const RankState& rank_state = states.at(rank);
    const bool is_direct = std::ranges::any_of(
        rank_state.peers, [&](int peer) { return std::ranges::binary_search(culprits, peer); });
    return std::tuple(!is_direct, rank_state.state != timed_out);
  });
  return states.at(first_waiter).place;
}

Ranks waiters_but(const RankStates& states, const Ranks& culprits) {
  return ranks_where(states, [&](int rank, const RankState& rank_state) {
    return rank_state.waits() && !std::ranges::binary_search(culprits, rank);
  });
}

// " in step 12", by the rank that got least far. Nothing outside the steps.
std::string in_step(const RankStates& states) {
  std::set<int64_t> steps;
  for (const auto& [rank, rank_state] : states) {
    if (rank_state.step >= 0) steps.insert(rank_state.step);
  }
  return steps.empty() ? "" : fmt::format(" in step {}", *steps.begin());
}

std::string explain_death(const RankStates& states, const Ranks& gone) {
  const Ranks waiters = waiters_but(states, gone);
  const Ranks others =
      ranks_where(states, [](int, const RankState& s) { return !s.place.empty(); });
  std::string scene;
  if (!waiters.empty()) {
    scene = fmt::format(", and {} waited for {} in {}", name_ranks(waiters),
                        gone.size() == 1 ? "it" : "them", place_of_wait(states, waiters, gone));
  } else if (!others.empty()) {
    scene = fmt::format(" while rank {} was in {}", others[0], states.at(others[0]).place);
  }
  return fmt::format(
      "{} died{}; the launcher may say how, and SIGKILL often means too little memory",
      name_ranks(gone), scene);
}

std::string explain_stall(const RankStates& states, double timeout_s) {
  const std::set<int> reached = follow_waits(states);
  const Ranks absent = ranks_in(states, silent);
  const Ranks last_in_chains = ranks_where(states, [&](int rank, const RankState& rank_state) {
    return reached.contains(rank) && (!rank_state.waits() || waits_for_device(rank, rank_state));
  });
  const Ranks& culprits = absent.empty() ? last_in_chains : absent;
  Ranks waiters = waiters_but(states, culprits);

  std::string awaited;
  std::string_view advice = "if that is only slow, raise --timeout";
  if (!absent.empty()) {
    awaited = fmt::format("{}, which {} not answer", name_ranks(absent),
                          absent.size() == 1 ? "does" : "do");
    advice = "look for a stopped process, or a host or link that is down";
  } else if (waiters.empty()) {
    waiters = culprits;
    awaited = waiters.size() == 1 ? "its device" : "their devices";
  } else if (!culprits.empty()) {
    const RankState& first = states.at(culprits[0]);
    awaited =
        fmt::format("{}, {}{} {}", name_ranks(culprits),
                    culprits.size() == 1 ? "" : fmt::format("rank {} ", culprits[0]),
                    first.waits() ? "waiting for its device in" : "last seen in", first.place);
  } else if (waiters.size() > 1) {
    awaited = "each other";
    advice = "check the network between them, or if it is only slow, raise --timeout";
  } else {
    const Ranks& peers = states.at(waiters[0]).peers;
    awaited = peers.empty() ? "the other ranks" : name_ranks(peers);
  }
  return fmt::format("no progress for {} in {}: {} for {}; {}", format_time(timeout_s),
                     place_of_wait(states, waiters, culprits), with_verb(waiters, "waits", "wait"),
                     awaited, advice);
}

std::string explain_signal(const RankStates& states) {
  const Ranks told = ranks_where(states, [](int, const RankState& s) { return s.signal != 0; });
  std::string text = "interrupted" + in_step(states);
  if (!told.empty()) {
    text += fmt::format(": {} got {}", name_ranks(told),
                        states.at(told[0]).signal == SIGINT ? "SIGINT" : "SIGTERM");
  }
  if (const Ranks absent = ranks_in(states, silent); !absent.empty()) {
    text += fmt::format(", and {} not answer", with_verb(absent, "does", "do"));
  }
  return text;
}

}  // namespace

std::vector<int> ranks_in(const RankStates& states, RankState::State state) {
  return ranks_where(states, [&](int, const RankState& each) { return each.state == state; });
}

Error explain(const RankStates& states, double timeout_s) {
  if (const Ranks gone = ranks_in(states, dead); !gone.empty()) {
    return {Fault::failed, explain_death(states, gone)};
  }
  if (const Ranks failing = ranks_in(states, failed); !failing.empty()) {
    const RankState& first =
        states.at(std::ranges::min(failing, {}, [&](int r) { return states.at(r).step; }));
    return {first.fault, first.error};
  }
  if (!ranks_in(states, timed_out).empty()) {
    return {Fault::failed, explain_stall(states, timeout_s)};
  }
  return {Fault::interrupted, explain_signal(states)};
}

}  // namespace synclab
