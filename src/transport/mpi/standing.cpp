#include "transport/mpi/standing.h"

#include <algorithm>
#include <csignal>
#include <set>
#include <tuple>

#include "core/text.h"
#include "core/units.h"

namespace synclab {
namespace {

using enum Standing::State;
using Ranks = std::vector<int>;

template <class Test>
Ranks ranks_where(const Standings& standings, Test test) {
  Ranks ranks;
  for (const auto& [rank, standing] : standings) {
    if (test(rank, standing)) ranks.push_back(rank);
  }
  return ranks;
}

// "rank 2 waits", or "ranks 0-1 wait".
std::string with_verb(const Ranks& ranks, std::string_view one, std::string_view several) {
  return fmt::format("{} {}", name_ranks(ranks), ranks.size() == 1 ? one : several);
}

bool waits_for_device(int rank, const Standing& standing) { return standing.peers == Ranks{rank}; }

// The ranks for which those that timed out wait, directly or through others, and themselves.
std::set<int> follow_waits(const Standings& standings) {
  Ranks open = ranks_in(standings, timed_out);
  std::set<int> reached(open.begin(), open.end());
  while (!open.empty()) {
    const auto found = standings.find(open.back());
    open.pop_back();
    if (found == standings.end() || !found->second.waits()) continue;
    if (found->second.peers.empty()) {
      for (const auto& [rank, standing] : standings) reached.insert(rank);
      break;
    }
    for (const int peer : found->second.peers) {
      if (reached.insert(peer).second) open.push_back(peer);
    }
  }
  return reached;
}

// The place of the waiter that knows best: it names a culprit, and has waited the longest.
const std::string& place_of_wait(const Standings& standings, const Ranks& waiters,
                                 const Ranks& culprits) {
  const int witness = std::ranges::min(waiters, {}, [&](int rank) {
    const Standing& standing = standings.at(rank);
    const bool is_direct = std::ranges::any_of(
        standing.peers, [&](int peer) { return std::ranges::binary_search(culprits, peer); });
    return std::tuple(!is_direct, standing.state != timed_out);
  });
  return standings.at(witness).place;
}

Ranks waiters_but(const Standings& standings, const Ranks& culprits) {
  return ranks_where(standings, [&](int rank, const Standing& standing) {
    return standing.waits() && !std::ranges::binary_search(culprits, rank);
  });
}

// " in step 12", by the rank that got least far. Nothing outside the steps.
std::string in_step(const Standings& standings) {
  std::set<int64_t> steps;
  for (const auto& [rank, standing] : standings) {
    if (standing.step >= 0) steps.insert(standing.step);
  }
  return steps.empty() ? "" : fmt::format(" in step {}", *steps.begin());
}

std::string explain_death(const Standings& standings, const Ranks& gone) {
  const Ranks waiters = waiters_but(standings, gone);
  const Ranks others =
      ranks_where(standings, [](int, const Standing& s) { return !s.place.empty(); });
  std::string scene;
  if (!waiters.empty()) {
    scene = fmt::format(", and {} waited for {} in {}", name_ranks(waiters),
                        gone.size() == 1 ? "it" : "them", place_of_wait(standings, waiters, gone));
  } else if (!others.empty()) {
    scene = fmt::format(" while rank {} was in {}", others[0], standings.at(others[0]).place);
  }
  return fmt::format(
      "{} died{}; the launcher may say how, and SIGKILL often means too little memory",
      name_ranks(gone), scene);
}

std::string explain_stall(const Standings& standings, double timeout_s) {
  const std::set<int> reached = follow_waits(standings);
  const Ranks absent = ranks_in(standings, silent);
  const Ranks last_in_chains = ranks_where(standings, [&](int rank, const Standing& standing) {
    return reached.contains(rank) && (!standing.waits() || waits_for_device(rank, standing));
  });
  const Ranks& culprits = absent.empty() ? last_in_chains : absent;
  Ranks waiters = waiters_but(standings, culprits);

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
    const Standing& first = standings.at(culprits[0]);
    awaited =
        fmt::format("{}, {}{} {}", name_ranks(culprits),
                    culprits.size() == 1 ? "" : fmt::format("rank {} ", culprits[0]),
                    first.waits() ? "waiting for its device in" : "last seen in", first.place);
  } else if (waiters.size() > 1) {
    awaited = "each other";
    advice = "check the network between them, or if it is only slow, raise --timeout";
  } else {
    const Ranks& peers = standings.at(waiters[0]).peers;
    awaited = peers.empty() ? "the other ranks" : name_ranks(peers);
  }
  return fmt::format("no progress for {} in {}: {} for {}; {}", format_time(timeout_s),
                     place_of_wait(standings, waiters, culprits),
                     with_verb(waiters, "waits", "wait"), awaited, advice);
}

std::string explain_signal(const Standings& standings) {
  const Ranks told = ranks_where(standings, [](int, const Standing& s) { return s.signal != 0; });
  std::string text = "interrupted" + in_step(standings);
  if (!told.empty()) {
    text += fmt::format(": {} got {}", name_ranks(told),
                        standings.at(told[0]).signal == SIGINT ? "SIGINT" : "SIGTERM");
  }
  if (const Ranks absent = ranks_in(standings, silent); !absent.empty()) {
    text += fmt::format(", and {} not answer", with_verb(absent, "does", "do"));
  }
  return text;
}

}  // namespace

std::vector<int> ranks_in(const Standings& standings, Standing::State state) {
  return ranks_where(standings, [&](int, const Standing& each) { return each.state == state; });
}

Error explain(const Standings& standings, double timeout_s) {
  if (const Ranks gone = ranks_in(standings, dead); !gone.empty()) {
    return {Fault::failed, explain_death(standings, gone)};
  }
  if (const Ranks failing = ranks_in(standings, failed); !failing.empty()) {
    const Standing& first =
        standings.at(std::ranges::min(failing, {}, [&](int r) { return standings.at(r).step; }));
    return {first.fault, first.error};
  }
  if (!ranks_in(standings, timed_out).empty()) {
    return {Fault::failed, explain_stall(standings, timeout_s)};
  }
  return {Fault::interrupted, explain_signal(standings)};
}

}  // namespace synclab
