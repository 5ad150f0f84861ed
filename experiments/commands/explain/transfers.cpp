#include "experiments/commands/explain/transfers.h"

#include <algorithm>

#include "record/hdf5_file.h"

namespace synclab::explain {

std::optional<Network> recorded_network(const Summary& run) {
  const std::string text = run.environment.text("network");
  return text.empty() ? std::nullopt : std::optional(parse_network(text, run.path));
}

Transfers::Transfers(const Hdf5File& file, const Summary& run, const History& history)
    : history_(history),
      chunk_bytes_(static_cast<double>(run.config.integer("chunk"))),
      usages_(history.groups.size()),
      groups_with_(history.ranks.size()) {
  const auto ranks = static_cast<int>(history.ranks.size());
  if (const std::optional<Network> network = recorded_network(run))
    topology_.emplace(*network, ranks, run.config.integer("seed"));
  file.for_each<LinkRecord>([&](const LinkRecord& link) {
    if ((link.row == history.links_row || history.is_of_calls) && link.bytes > 0)
      links_.push_back(link);
  });
  shares_.resize(links_.size());
  for (int group = 0; group < std::ssize(usages_); ++group) {
    for (const int rank : history.groups[group].ranks) groups_with_[rank].push_back(group);
  }
  add_bursts();
  if (topology_) route_pairs(file);
  if (history.is_of_calls) scale_links_to_pairs();
  share_links();
}

// An operation moves from its last rank's arrival on. Workers that are not in step each move alone.
void Transfers::add_bursts() {
  for (const auto& [id, calls] : history_.operations) {
    Usage& usage = usages_[calls[0]->group];
    const int64_t step = calls[0]->step;
    const bool is_counted = step >= history_.rounds.begin && step < history_.rounds.end();
    for (const Call* call : calls) {
      const Burst own{call->joined_s, call->end_s, call->bytes};
      usage.bytes_a_round +=
          is_counted ? own.bytes / static_cast<double>(history_.rounds.count) : 0;
      if (history_.are_apart || call == calls[0]) {
        usage.bursts.push_back(own);
        continue;
      }
      Burst& all = usage.bursts.back();
      all = {std::max(all.from_s, own.from_s), std::max(all.until_s, own.until_s),
             all.bytes + own.bytes};
    }
  }
  for (Usage& usage : usages_) {
    std::ranges::sort(usage.bursts, {}, &Burst::until_s);
    for (const Burst& burst : usage.bursts)
      usage.longest_s = std::max(usage.longest_s, burst.until_s - burst.from_s);
  }
}

// Those that have both its ranks. With a dedicated server, those that have the worker.
std::vector<int> Transfers::groups_of(const TrafficRecord& pair) const {
  const std::vector<int>& of_src = groups_with_.at(pair.src);
  const std::vector<int>& of_dst = groups_with_.at(pair.dst);
  std::vector<int> found = of_src.empty() ? of_dst : of_src;
  std::erase_if(found, [&](int number) {
    const CallGroup& group = history_.groups[number];
    if (group.purpose() != pair.purpose.text()) return true;
    if (group.is_of_sends() && group.ranks[0] != pair.src) return true;
    return !of_dst.empty() && !std::ranges::binary_search(of_dst, number);
  });
  return found;
}

void Transfers::route_pairs(const Hdf5File& file) {
  std::map<std::string, int, std::less<>> by_name;
  for (int link = 0; link < std::ssize(links_); ++link)
    by_name.emplace(links_[link].name.text(), link);
  std::vector<std::vector<int>> recorded;  // by the topology's link
  for (const Link& whole : topology_->links()) {
    recorded.emplace_back();
    for (const Link& part : parts_of(whole)) {
      const auto found = by_name.find(LongLabel(part.name).text());
      if (found != by_name.end()) recorded.back().push_back(found->second);
    }
  }
  file.for_each<TrafficRecord>([&](const TrafficRecord& pair) {
    const std::vector<int> groups = groups_of(pair);
    const auto src = static_cast<int>(pair.src);
    const auto dst = static_cast<int>(pair.dst);
    double all_bytes = 0;
    for (const int group : groups) all_bytes += usages_[group].bytes_a_round;
    if (all_bytes == 0 || src == dst) return;
    for (const int group : groups) {
      Usage& usage = usages_[group];
      usage.latency_s = std::max(usage.latency_s, topology_->latency_s(src, dst));
      for (const int whole : topology_->route(src, dst)) {
        for (const int link : recorded[whole])
          shares_[link][group] += static_cast<double>(pair.bytes) * usage.bytes_a_round / all_bytes;
      }
    }
  });
}

void Transfers::scale_links_to_pairs() {
  for (size_t link = 0; link < links_.size(); ++link) {
    double bytes = 0;
    for (const auto& [group, routed] : shares_[link]) bytes += routed;
    if (bytes == 0) continue;
    bytes /= static_cast<double>(history_.rounds.count);
    links_[link].busy_s *= bytes / links_[link].bytes;
    links_[link].bytes = bytes;
  }
}

// A link that is on no pair's route, as under sums in switches, is of the ranks behind it.
void Transfers::share_links() {
  for (int link = 0; link < std::ssize(links_); ++link) {
    std::map<int, double>& shares = shares_[link];
    const Range behind =
        Range{links_[link].first_rank, shares.empty() ? links_[link].ranks : 0}.overlap(
            {0, std::ssize(groups_with_)});
    for (int64_t rank = behind.begin; rank < behind.end(); ++rank) {
      for (const int group : groups_with_[rank]) {
        if (history_.groups[group].purpose() == "gradients")
          shares[group] = usages_[group].bytes_a_round;
      }
    }
    std::erase_if(shares, [](const auto& entry) { return entry.second == 0; });
    double all = 0;
    for (const auto& [group, share] : shares) all += share;
    for (auto& [group, share] : shares) {
      share /= all;
      usages_[group].links.push_back(link);
    }
  }
}

double Transfers::Usage::bytes_within(double from_s, double until_s) const {
  double bytes = 0;
  for (auto burst = std::ranges::upper_bound(bursts, from_s, {}, &Burst::until_s);
       burst != bursts.end() && burst->until_s - longest_s < until_s; ++burst) {
    const double within_s = std::min(burst->until_s, until_s) - std::max(burst->from_s, from_s);
    if (within_s > 0) bytes += burst->bytes * within_s / (burst->until_s - burst->from_s);
  }
  return bytes;
}

// No algorithm has more hops in a row than a ring, if its chunks too went one by one.
double Transfers::most_latency_s(const Leg& leg) const {
  if (!topology_) return 0;
  const std::vector<int>& ranks = history_.groups[leg.call->group].ranks;
  const Usage& usage = usages_[leg.call->group];
  const auto size = static_cast<double>(ranks.size());
  const double chunks =
      chunk_bytes_ > 0 ? usage.bytes_within(leg.from_s, leg.until_s) / size / chunk_bytes_ : 0;
  const double apart_s = size > 1 ? topology_->latency_s(ranks.front(), ranks.back()) : 0;
  return 2 * (size * leg.calls + chunks) * std::max(usage.latency_s, apart_s) +
         2 * leg.calls * topology_->network().call_cost_s;
}

// The mean bytes of the group's links of that kind, over this one's.
double Transfers::evenness(const Usage& usage, const LinkRecord& link) const {
  double bytes = 0;
  double count = 0;
  for (const int other : usage.links) {
    if (links_[other].kind.text() != link.kind.text()) continue;
    bytes += links_[other].bytes;
    ++count;
  }
  return std::min(1.0, bytes / count / link.bytes);
}

TransferTimes Transfers::divide(const Leg& leg) const {
  const Usage& usage = usages_[leg.call->group];
  std::map<int, double> rounds_of;  // by group: how much of a round's bytes it moved meanwhile
  std::vector<double> needs_s;
  for (const int link : usage.links) {
    double rounds = 0;
    for (const auto& [group, share] : shares_[link]) {
      const auto [entry, is_new] = rounds_of.try_emplace(group);
      const Usage& theirs = usages_[group];
      if (is_new)
        entry->second = theirs.bytes_within(leg.from_s, leg.until_s) / theirs.bytes_a_round;
      rounds += share * entry->second;
    }
    needs_s.push_back(rounds * Bottleneck{links_[link]}.needs_s());
  }

  TransferTimes times{.other_s = leg.time_s()};
  if (needs_s.empty()) return times;
  const auto take = [&](double time_s) {
    time_s = std::clamp(time_s, 0.0, times.other_s);
    times.other_s -= time_s;
    return time_s;
  };
  double most_s = std::ranges::max(needs_s);
  const auto is_as_busy = [most_s](double time_s) { return time_s >= 0.98 * most_s; };
  const LinkRecord& link =
      links_[usage.links[std::ranges::find_if(needs_s, is_as_busy) - needs_s.begin()]];
  times.link = &link;
  times.equals = std::ranges::count_if(needs_s, is_as_busy) - 1;
  const auto hot = history_.hottest.find(leg.call->id);
  const bool is_hot = hot != history_.hottest.end();
  if (is_hot) most_s *= evenness(usage, link);
  times.full_s = take(most_s);
  if (is_hot) times.hot_s = take(most_s * (hot->second.traffic_heat - 1));
  times.slowed_s = take(most_s * (link.busy_s / Bottleneck{link}.needs_s() - 1));
  times.latency_s = take(most_latency_s(leg));
  return times;
}

}  // namespace synclab::explain
