#include "experiments/commands/explain/causes.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "core/text.h"
#include "experiments/commands/explain/transfers.h"
#include "network/rates.h"

namespace synclab::explain {
namespace {

double overlap_s(const Leg& leg, double from_s, double until_s) {
  return std::max(0.0, std::min(leg.until_s, until_s) - std::max(leg.from_s, from_s));
}

// Of the leg's time, how much the rank spent in spans that `counts`.
template <class Counts>
double time_in(const RankHistory& rank, const Leg& leg, Counts counts) {
  double time_s = 0;
  for (auto span = std::ranges::upper_bound(rank.spans, leg.from_s, {}, end_of);
       span != rank.spans.end() && span->start_s < leg.until_s; ++span)
    time_s += counts(span->activity.text()) ? overlap_s(leg, span->start_s, end_of(*span)) : 0;
  return time_s;
}

double in_step(const std::map<int64_t, double>& by_step, int64_t step) {
  const auto found = by_step.find(step);
  return found == by_step.end() ? 0 : found->second;
}

std::string cargo_of(const CallGroup& group) {
  const std::string& kind = group.parallelism;
  if (kind == "tensor") return "tensor-parallel sums";
  if (kind == "pipeline") return "activations between stages";
  if (kind == "islands") return "the sync between islands";
  if (kind == "expert") return "tokens";
  return kind.empty() ? "the operation" : "the gradient sync";
}

class Ledger {
 public:
  Ledger(const History& history, const Transfers& transfers)
      : history_(history), transfers_(transfers) {}

  void add(const Leg& leg, double weight) {
    weight_ = weight;
    if (leg.call != nullptr) return add_transfer(leg);
    if (leg.span == nullptr) return add_gap(leg);
    const std::string activity(leg.span->activity.text());
    if (activity == "wait" || activity == "bubble") return add_wait(leg);
    if (activity == "delay")
      return charge("delay", "waiting for {}, held back by --delay or --jitter", leg);
    const double share = add_bubble(leg);
    if (activity == "update") return charge("update", "the optimiser's update on {}", leg, share);
    if (activity == "encode") return charge("encode", "encoding and decoding on {}", leg, share);
    add_computation(leg, share);
  }

  std::vector<Cause> causes() const {
    std::vector<Cause> all;
    for (const auto& [key, entry] : entries_) {
      Cause cause = entry.cause;
      cause.ranks.assign(entry.ranks.begin(), entry.ranks.end());
      if (const size_t gap = cause.what.find("{}"); gap != std::string::npos)
        cause.what.replace(gap, 2, briefly(cause.ranks));
      if (entry.factor_s > 1.05 * cause.time_s)
        cause.what += fmt::format(fmt::runtime(entry.ending), entry.factor_s / cause.time_s);
      all.push_back(std::move(cause));
    }
    std::ranges::stable_sort(all, std::greater(), &Cause::time_s);
    return all;
  }

 private:
  struct Entry {
    Cause cause;
    std::set<int> ranks;
    const char* ending = "";  // of `what`, with a place for a factor above 1
    double factor_s = 0;      // that factor times the time
  };

  static std::string briefly(const std::vector<int>& ranks) {
    constexpr size_t kLongest = 24;
    const std::string names = name_ranks(ranks);
    return names.size() <= kLongest ? names : fmt::format("{} ranks in turn", ranks.size());
  }

  // "{}" in `what` stands for the ranks.
  void charge(Cause cause, const char* ending = "", double factor = 0) {
    if (!(cause.time_s > 0)) return;
    const auto [place, is_new] = entries_.try_emplace(cause.what, Entry{cause, {}, ending});
    Entry& entry = place->second;
    entry.cause.time_s = (is_new ? 0 : entry.cause.time_s) + weight_ * cause.time_s;
    entry.factor_s += weight_ * cause.time_s * factor;
    entry.ranks.insert(cause.ranks.begin(), cause.ranks.end());
  }

  void charge(const char* kind, std::string what, const Leg& leg, double share = 1) {
    charge({kind, std::move(what), share * leg.time_s(), "", {leg.rank}});
  }

  void charge_hot(const HotExperts& hot, double time_s) {
    charge({"hot-expert",
            fmt::format("waiting for rank {}, whose expert {} is hot", hot.rank, hot.expert),
            time_s,
            "expert",
            {hot.rank}},
           ": the rank gets {:.1f} times the mean of tokens", hot.heat);
  }

  void add_gap(const Leg& leg) {
    if (!history_.has_steps) return charge("slow-rank", "waiting for {} to arrive", leg);
    charge("other",
           history_.are_apart ? "between steps, and asking the servers for a turn, on {}"
                              : "between steps on {}",
           leg);
  }

  void add_wait(const Leg& leg) {
    const std::string_view operation = leg.span->operation.text();
    if (operation == "barrier" || operation == "norm" || operation == "loads")
      return charge("latency", "latency of barriers and of small sums, such as the norm", leg);
    if (operation == "reused") {
      return charge({"transfer",
                     "sums and exchanges in blocks whose times are reused",
                     leg.time_s(),
                     "tensor",
                     {},
                     true});
    }
    if (operation == "share")
      return charge({"transfer",
                     "sharing the new model inside each island",
                     leg.time_s(),
                     "islands",
                     {},
                     true});
    if (leg.span->activity.text() == "bubble")
      return charge("bubble", "pipeline bubble: waiting on {} for other stages", leg);
    if (!operation.empty())
      return charge({"transfer", fmt::format("short waits for {}", operation), leg.time_s()});
    if (history_.are_apart) return charge("transfer", "waiting on {} for the servers", leg);
    charge("other", "the backend's own work between operations on {}", leg);
  }

  // Work for which the busiest stage of the pipeline waits. Returns the share that is left.
  double add_bubble(const Leg& leg) {
    const RankHistory& busiest = busiest_stage(history_.ranks[leg.rank].line, leg.span->step);
    const double share =
        time_in(busiest, leg, [](std::string_view activity) { return activity == "bubble"; }) /
        leg.time_s();
    charge("bubble", "pipeline bubble: computation on {} while the busiest stage waits", leg,
           share);
    return 1 - share;
  }

  // Of this share of the leg, what hot experts or a slow rank take beyond the usual stands apart.
  void add_computation(const Leg& leg, double share) {
    const RankHistory& rank = history_.ranks[leg.rank];
    const int64_t step = leg.span->step;
    double hot_s = 0;
    for (auto hot = std::ranges::upper_bound(rank.hot, leg.from_s, {}, &HotExperts::until_s);
         hot != rank.hot.end() && hot->from_s < leg.until_s; ++hot) {
      const double excess_s =
          std::min(share * leg.time_s() - hot_s,
                   share * hot->excess_share * overlap_s(leg, hot->from_s, hot->until_s));
      charge_hot(*hot, excess_s);
      hot_s += excess_s;
    }
    share -= hot_s / leg.time_s();

    constexpr double kSlow = 1.1;
    if (const double factor = own_s(rank, step) / usual_s(step);
        factor >= kSlow && std::isfinite(factor)) {
      charge({"slow-rank",
              fmt::format("waiting for rank {}", leg.rank),
              share * (1 - 1 / factor) * leg.time_s(),
              "",
              {leg.rank}},
             ", which computes {:.2f} times as long as the median worker", factor);
      share /= factor;
    }
    const std::string_view activity = leg.span->activity.text();
    charge("compute", fmt::format("{} on {{}}", activity == "other" ? "other work" : activity), leg,
           share);
  }

  // Experts that have more tokens take longer for a reason of their own.
  static double own_s(const RankHistory& rank, int64_t step) {
    return in_step(rank.passes_s, step) - in_step(rank.experts_s, step);
  }

  // Of two in the middle, the faster.
  double usual_s(int64_t step) {
    const auto [entry, is_new] = usual_s_.try_emplace(step, kUnknown);
    if (!is_new) return entry->second;
    std::vector<double> times_s;
    for (const RankHistory& rank : history_.ranks) {
      if (own_s(rank, step) > 0) times_s.push_back(own_s(rank, step));
    }
    std::ranges::sort(times_s);
    return entry->second = times_s.empty() ? kUnknown : times_s[(times_s.size() - 1) / 2];
  }

  const RankHistory& busiest_stage(int64_t line, int64_t step) {
    const RankHistory*& busiest = busiest_[{line, step}];
    if (busiest != nullptr) return *busiest;
    busiest = &*std::ranges::max_element(history_.ranks, {}, [&](const RankHistory& rank) {
      return std::pair(rank.line == line, in_step(rank.passes_s, step));
    });
    return *busiest;
  }

  void add_transfer(const Leg& leg) {
    const CallGroup& group = history_.groups[leg.call->group];
    const std::string cargo = cargo_of(group);
    const TransferTimes times = transfers_.divide(leg);
    const auto charge_part = [&](const char* kind, std::string what, double time_s) {
      charge({kind, std::move(what), time_s, group.parallelism, {}, true});
    };
    const double own_share = add_slow_progress(leg, leg.time_s() - times.full_s - times.hot_s);
    if (times.link == nullptr) {
      return charge_part("transfer", cargo + ", of which no messages are recorded",
                         own_share * times.other_s);
    }
    const LinkRecord& link = *times.link;
    std::vector<int> behind(std::clamp<int64_t>(link.ranks, 0, std::ssize(history_.ranks)));
    std::iota(behind.begin(), behind.end(), static_cast<int>(link.first_rank));
    const auto charge_link = [&](const char* how, double time_s, int64_t equals) {
      charge({std::string(link.kind.text()),
              fmt::format("{} on {} ({}){}", cargo, link.name.text(), format_rate(link.bytes_per_s),
                          how),
              time_s, group.parallelism, behind, true},
             ", as on {:.0f} more", static_cast<double>(equals));
    };
    charge_link("", times.full_s, times.equals);
    charge_link(", busy but below its rate", own_share * times.slowed_s, 0);
    if (times.hot_s > 0) charge_hot(history_.hottest.at(leg.call->id), times.hot_s);
    charge_part("latency", "latency of " + cargo, own_share * times.latency_s);
    charge_part("transfer", cargo + ": sums, copies, and phases that take turns",
                own_share * times.other_s);
  }

  // A CPU moves messages only between its kernels. So what no link explains of a transfer is, while
  // the rank computes, the time of that computation. Returns the share that is left.
  double add_slow_progress(const Leg& leg, double unexplained_s) {
    if (!history_.host_sums) return 1;
    const double computing_s = time_in(
        history_.ranks[leg.rank], leg,
        [](std::string_view activity) { return activity != "wait" && activity != "bubble"; });
    const double share = computing_s / leg.time_s();
    charge({"compute",
            "computation on {}, between whose kernels the messages move",
            share * unexplained_s,
            "",
            {leg.rank}});
    return 1 - share;
  }

  const History& history_;
  const Transfers& transfers_;
  double weight_ = 1;
  std::map<std::string, Entry> entries_;
  std::map<int64_t, double> usual_s_;  // by step
  std::map<std::pair<int64_t, int64_t>, const RankHistory*> busiest_;
};

}  // namespace

std::vector<Cause> find_causes(const Hdf5File& file, const Summary& run, const History& history) {
  const Transfers transfers(file, run, history);
  Ledger ledger(history, transfers);
  for (const Window& window : history.windows) {
    for (const Leg& leg : find_critical_path(history, window)) ledger.add(leg, window.weight);
  }
  std::vector<Cause> causes = ledger.causes();
  std::erase_if(causes, [&](const Cause& cause) { return cause.time_s < 1e-9 * history.step_s; });
  return causes;
}

}  // namespace synclab::explain
