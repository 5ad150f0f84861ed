#include "record/message_analysis.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>
#include <tuple>

#include "comm/request.h"

namespace synclab {
namespace {

// A round is cut into up to this many stretches of time, with a few messages a rank in each.
constexpr int64_t kMostStretches = 16;
constexpr int64_t kMessagesPerStretch = 8;
constexpr int kBusiestLinks = 8;

constexpr std::array kDirections{"outbound", "inbound"};

// Moves what is above 1 to the nearest stretches that have room, later ones first.
void level(std::span<double> shares) {
  for (int pass = 0; pass < 2; ++pass, std::ranges::reverse(shares)) {
    for (size_t i = 0; i + 1 < shares.size(); ++i) {
      shares[i + 1] += std::max(0.0, shares[i] - 1);
      shares[i] = std::min(shares[i], 1.0);
    }
  }
}

bool is_above_nodes(const Link& link) {
  return link.kind == LinkKind::uplink || link.kind == LinkKind::site;
}

// The links above the nodes, and of the many others the busiest few of each kind and direction.
std::vector<size_t> links_to_record(const std::vector<Link>& links, std::span<const double> uses) {
  const size_t stretches = uses.size() / links.size();
  std::vector<std::pair<double, size_t>> by_use;
  for (size_t i = 0; i < links.size(); ++i) {
    const std::span use = uses.subspan(i * stretches, stretches);
    by_use.emplace_back(-std::accumulate(use.begin(), use.end(), 0.0), i);
  }
  std::ranges::sort(by_use);
  std::map<std::pair<LinkKind, Direction>, int> counts;
  std::vector<size_t> chosen;
  for (const auto& [less_use, i] : by_use) {
    const int count = ++counts[{links[i].kind, links[i].direction}];
    if (is_above_nodes(links[i]) || (less_use < 0 && count <= kBusiestLinks)) chosen.push_back(i);
  }
  std::ranges::sort(chosen);
  return chosen;
}

auto channel_of(const MessageEnd& end) { return std::tie(end.src, end.dst, end.tag); }

}  // namespace

void MessageAnalysis::add(const MessageEnd& end) {
  Round& round = rounds_[round_of_[end.incoming ? end.dst : end.src]];
  if (end.dst != MessageEnd::kWholeOperation) return round.ends.push_back(end);
  round.coarse.push_back({std::move(expected_.extract(end.bytes).mapped()), end.posted_s,
                          end.ended_s, purpose_of(Tag::channel_of(end.tag))});
}

void MessageAnalysis::add(const RoundEnd& mark) {
  const auto round = rounds_.try_emplace(round_of_[mark.rank]++).first;
  if (++round->second.marks < ranks_) return;
  std::vector<MessageEnd>& ends = round->second.ends;
  ends.insert(ends.end(), unmatched_.begin(), unmatched_.end());
  std::vector<MessageRecord> messages = join(ends, mark);
  std::vector<Coarse> coarse = std::move(round->second.coarse);
  rounds_.erase(round);
  add_to_pairs(messages, coarse, mark.timed);
  if (mark.timed) ++loads_[mark.row].rounds;  // a local step has no messages, and counts too
  if (!mark.timed || (messages.empty() && coarse.empty())) return;
  if (topology_) {
    add_to_links(messages, coarse, mark.row);
    write_loads(messages, coarse, mark);
  }
  if (traces_) writer_.append<MessageRecord>(messages);
}

// By pair, and within a pair by arrival.
std::vector<MessageRecord> MessageAnalysis::join(std::vector<MessageEnd>& ends,
                                                 const RoundEnd& mark) {
  // With all sends before all receives, each in the order of matching, the two halves line up.
  const auto receives =
      std::partition(ends.begin(), ends.end(), [](const auto& end) { return !end.incoming; });
  const auto by_matching = [](const MessageEnd& a, const MessageEnd& b) {
    return std::tie(a.src, a.dst, a.tag, a.posted_s) < std::tie(b.src, b.dst, b.tag, b.posted_s);
  };
  std::sort(ends.begin(), receives, by_matching);
  std::sort(receives, ends.end(), by_matching);

  // Where ranks are out of step, a message counts in the round that has its later end.
  std::vector<MessageRecord> messages;
  messages.reserve(ends.size() / 2);
  unmatched_.clear();
  auto next_send = ends.begin();
  for (auto next_receive = receives; next_receive != ends.end(); ++next_receive) {
    const MessageEnd& receive = *next_receive;
    while (next_send != receives && channel_of(*next_send) < channel_of(receive)) {
      unmatched_.push_back(*next_send++);
    }
    if (next_send == receives || channel_of(*next_send) != channel_of(receive)) {
      unmatched_.push_back(receive);
      continue;
    }
    const MessageEnd& send = *next_send++;
    messages.emplace_back() = {
        mark.row,         mark.step,
        send.src,         send.dst,
        send.bytes,       send.posted_s,
        receive.posted_s, std::min(std::max(send.posted_s, receive.posted_s), receive.ended_s),
        receive.ended_s};
    messages.back().purpose = Label(purpose_of(Tag::channel_of(send.tag)));
  }
  unmatched_.insert(unmatched_.end(), next_send, receives);

  for (auto first = messages.begin(); first != messages.end();) {
    const auto last = std::find_if(first, messages.end(), [&](const MessageRecord& m) {
      return m.src != first->src || m.dst != first->dst;
    });
    std::ranges::sort(first, last, {}, &MessageRecord::end_s);
    for (auto m = first; topology_ && m != last; ++m) {
      const auto src = static_cast<int>(m->src);
      const auto dst = static_cast<int>(m->dst);
      if (m != first)
        m->start_s = std::max(m->start_s, std::prev(m)->end_s - topology_->latency_s(src, dst));
      m->contention_s = m->end_s - m->start_s - topology_->alone_s(src, dst, m->bytes);
    }
    first = last;
  }
  return messages;
}

TrafficRecord& MessageAnalysis::pair_of(int64_t src, int64_t dst, const Label& purpose) {
  const char initial = purpose.text()[0];  // theirs differ
  const auto [entry, is_new] =
      pair_index_.try_emplace((src * ranks_ + dst) * 256 + initial, pairs_.size());
  if (is_new) pairs_.push_back({src, dst, 0, 0, 0, purpose});
  return pairs_[entry->second];
}

// A message's contention can be below zero, when its rank notices several arrivals at once. The
// pair's sum is right all the same. What delays a coarse flow delays each of its pairs.
void MessageAnalysis::add_to_pairs(const std::vector<MessageRecord>& messages,
                                   const std::vector<Coarse>& coarse, bool timed) {
  for (const MessageRecord& message : messages) {
    TrafficRecord& pair = pair_of(message.src, message.dst, message.purpose);
    pair.bytes += message.bytes;
    pair.messages += 1;
    if (timed) pair.contention_s += message.contention_s;
  }

  std::vector<Coarse> totals;
  std::map<const TrafficPattern*, size_t> places;
  for (const Coarse& flow : coarse) {
    const auto [place, is_new] = places.try_emplace(flow.pattern.get(), totals.size());
    if (is_new) totals.push_back({{flow.pattern, 0, 0}, 0, 0, flow.purpose});
    totals[place->second].bytes += flow.bytes;
    totals[place->second].slices += flow.slices;
    totals[place->second].contention_s += timed ? flow.contention_s : 0;
  }
  for (const Coarse& total : totals) {
    const Label purpose(total.purpose);
    for (int src = 0; const std::vector<TrafficPattern::Peer>& peers : total.pattern->peers()) {
      for (const TrafficPattern::Peer& peer : peers) {
        TrafficRecord& pair = pair_of(src, peer.dst, purpose);
        pair.bytes += std::llround(peer.share * total.bytes);
        pair.messages += std::llround(peer.messages * total.slices);
        pair.contention_s += total.contention_s;
      }
      ++src;
    }
  }
}

void MessageAnalysis::add_to_links(std::vector<MessageRecord>& messages,
                                   std::vector<Coarse>& coarse, int64_t row) {
  Loads& loads = loads_[row];
  loads.by_link.resize(topology_->links().size());
  std::vector<double> busy_until_s(loads.by_link.size(), -std::numeric_limits<double>::infinity());
  const auto add = [&](int link, int64_t bytes, double start_s, double left_s, int flows) {
    LinkLoad& load = loads.by_link[link];
    load.bytes += bytes;
    load.flow_s += (left_s - start_s) * flows;
    load.busy_s += std::max(0.0, left_s - std::max(start_s, busy_until_s[link]));
    busy_until_s[link] = std::max(busy_until_s[link], left_s);
  };
  std::ranges::sort(messages, {}, &MessageRecord::start_s);
  std::ranges::sort(coarse, {}, &Coarse::start_s);
  auto add_coarse_until = [&, next = coarse.begin()](double time_s) mutable {
    for (; next != coarse.end() && next->start_s <= time_s; ++next) {
      for (const TrafficPattern::LinkAmount& link : next->pattern->links()) {
        add(link.link, static_cast<int64_t>(link.share * next->bytes), next->start_s, next->end_s,
            link.pairs);
      }
    }
  };
  for (const MessageRecord& message : messages) {
    add_coarse_until(message.start_s);
    const auto src = static_cast<int>(message.src);
    const auto dst = static_cast<int>(message.dst);
    const double left_s = std::max(message.start_s, message.end_s - topology_->latency_s(src, dst));
    for (const int link : topology_->route(src, dst))
      add(link, message.bytes, message.start_s, left_s, 1);
  }
  add_coarse_until(std::numeric_limits<double>::infinity());
}

// The equal stretches of time that a round is cut into.
struct MessageAnalysis::Stretches {
  double first_s = 0;
  double length_s = 0;
  int64_t count = 0;

  double start_of(int64_t stretch) const {
    return first_s + static_cast<double>(stretch) * length_s;
  }

  // Calls add(stretch, share, within_s) with the part of a transfer's time that lies in each.
  template <class Add>
  void spread(double start_s, double end_s, Add add) const {
    const auto stretch_at = [&](double time_s) {
      return std::min(static_cast<int64_t>((time_s - first_s) / length_s), count - 1);
    };
    for (int64_t s = stretch_at(start_s); s <= stretch_at(end_s); ++s) {
      const double within_s =
          std::max(0.0, std::min(end_s, start_of(s + 1)) - std::max(start_s, start_of(s)));
      add(s, end_s > start_s ? within_s / (end_s - start_s) : 1, within_s);
    }
  }
};

// A message's bytes are spread evenly over its time. Its real rate varies, so that can overfill a
// stretch, which is put right where the rates are known to hold.
void MessageAnalysis::write_loads(const std::vector<MessageRecord>& messages,
                                  const std::vector<Coarse>& coarse, const RoundEnd& mark) {
  double first_s = std::numeric_limits<double>::infinity();
  double last_s = -first_s;
  const auto widen = [&](const auto& all) {
    for (const auto& one : all) {
      first_s = std::min(first_s, one.start_s);
      last_s = std::max(last_s, one.end_s);
    }
  };
  widen(messages);
  widen(coarse);
  const double span_s = last_s - first_s;
  if (span_s <= 0) return;
  const int64_t stretches = std::clamp<int64_t>(
      std::ssize(messages) / ranks_ / kMessagesPerStretch + std::ssize(coarse), 1, kMostStretches);
  const Stretches time{first_s, span_s / static_cast<double>(stretches), stretches};
  write_ports(messages, coarse, mark, time);
  write_link_loads(messages, coarse, mark, time);
}

void MessageAnalysis::write_ports(const std::vector<MessageRecord>& messages,
                                  const std::vector<Coarse>& coarse, const RoundEnd& mark,
                                  const Stretches& time) {
  const int64_t stretches = time.count;
  const double length_s = time.length_s;
  std::vector<PortRecord> ports;
  ports.reserve(stretches * ranks_ * 2);
  for (int64_t i = 0; i < stretches * ranks_ * 2; ++i) {
    ports.push_back({mark.row, mark.step, i / 2 % ranks_, time.start_of(i / 2 / ranks_), length_s,
                     0, 0, 0, Label(kDirections[i % 2])});
  }
  // By rank, direction and whether it leads to node mates: a link's rate, and its use by stretch.
  std::vector<double> rates(size_t{4} * ranks_);
  std::vector<double> uses(rates.size() * stretches);
  const auto add = [&](const TrafficPattern::RankAmount& end, double bytes, double start_s,
                       double end_s) {
    const int64_t port = int64_t{end.rank} * 2 + static_cast<int>(end.direction);
    const int64_t link = port * 2 + (end.inside ? 1 : 0);
    rates[link] = topology_->rates()[end.inside ? topology_->inside_link_of(end.rank, end.direction)
                                                : topology_->port_of(end.rank, end.direction)];
    time.spread(start_s, end_s, [&](int64_t s, double share, double within_s) {
      uses[link * stretches + s] += bytes * share / rates[link] / length_s;
      ports[s * ranks_ * 2 + port].flows += end.pairs * within_s / length_s;
    });
  };
  for (const MessageRecord& message : messages) {
    const auto src = static_cast<int>(message.src);
    const auto dst = static_cast<int>(message.dst);
    const bool inside = topology_->node_of(src) == topology_->node_of(dst);
    const auto bytes = static_cast<double>(message.bytes);
    add({{.pairs = 1}, src, Direction::outbound, inside}, bytes, message.start_s, message.end_s);
    add({{.pairs = 1}, dst, Direction::inbound, inside}, bytes, message.start_s, message.end_s);
  }
  for (const Coarse& flow : coarse) {
    for (const TrafficPattern::RankAmount& end : flow.pattern->ranks())
      add(end, end.share * flow.bytes, flow.start_s, flow.end_s);
  }
  for (int64_t link = 0; link < std::ssize(rates); ++link) {
    const std::span use = std::span(uses).subspan(link * stretches, stretches);
    if (rates_hold_) level(use);
    for (int64_t s = 0; s < stretches; ++s) {
      PortRecord& port = ports[s * ranks_ * 2 + link / 2];
      port.bytes += use[s] * rates[link] * length_s;
      port.utilisation = std::max(port.utilisation, use[s]);
    }
  }
  writer_.append<PortRecord>(ports);
}

// A message is on its links until its last byte has left, a latency before it arrives.
void MessageAnalysis::write_link_loads(const std::vector<MessageRecord>& messages,
                                       const std::vector<Coarse>& coarse, const RoundEnd& mark,
                                       const Stretches& time) {
  const std::vector<Link>& links = topology_->links();
  // Where each rank uses one link of its own, /ports has those already.
  const bool ports_tell = (topology_->nodes() == 1 || topology_->nodes() == ranks_) &&
                          topology_->network().pcie_bytes_per_s == 0;
  if (ports_tell && std::ranges::none_of(links, is_above_nodes)) return;
  std::vector<double> uses(links.size() * time.count);
  std::vector<double> flows(uses.size());
  const auto add = [&](int link, double bytes, int pairs, double start_s, double end_s) {
    if (ports_tell && !is_above_nodes(links[link])) return;
    time.spread(start_s, end_s, [&](int64_t s, double share, double within_s) {
      uses[link * time.count + s] += bytes * share / links[link].bytes_per_s / time.length_s;
      flows[link * time.count + s] += pairs * within_s / time.length_s;
    });
  };
  for (const MessageRecord& message : messages) {
    const auto src = static_cast<int>(message.src);
    const auto dst = static_cast<int>(message.dst);
    const double left_s = std::max(message.start_s, message.end_s - topology_->latency_s(src, dst));
    for (const int link : topology_->route(src, dst))
      add(link, static_cast<double>(message.bytes), 1, message.start_s, left_s);
  }
  for (const Coarse& flow : coarse) {
    for (const TrafficPattern::LinkAmount& link : flow.pattern->links())
      add(link.link, link.share * flow.bytes, link.pairs, flow.start_s, flow.end_s);
  }

  std::vector<LinkLoadRecord> records;
  for (const size_t i : links_to_record(links, uses)) {
    const std::span use = std::span(uses).subspan(i * time.count, time.count);
    if (rates_hold_) level(use);
    for (const Link& part : parts_of(links[i])) {
      for (int64_t s = 0; s < time.count; ++s) {
        records.push_back({mark.row, mark.step, time.start_of(s), time.length_s,
                           use[s] * part.bytes_per_s * time.length_s, use[s],
                           flows[i * time.count + s], LongLabel(part.name)});
      }
    }
  }
  writer_.append<LinkLoadRecord>(records);
}

void MessageAnalysis::write_totals() {
  writer_.replace<TrafficRecord>(pairs_);
  constexpr std::array kKinds{"port", "uplink", "pcie", "inside", "site"};
  std::vector<LinkRecord> records;
  for (const auto& [row, loads] : loads_) {
    const auto rounds = static_cast<double>(loads.rounds);
    for (size_t i = 0; i < loads.by_link.size(); ++i) {
      const Link& whole = topology_->links()[i];
      const LinkLoad& load = loads.by_link[i];
      for (const Link& link : parts_of(whole)) {
        records.push_back({row, link.first_rank, link.ranks, link.bytes_per_s,
                           static_cast<double>(load.bytes) / rounds / whole.sprayed_over,
                           load.busy_s / rounds, load.busy_s > 0 ? load.flow_s / load.busy_s : 0,
                           Label(kKinds[static_cast<int>(link.kind)]),
                           Label(kDirections[static_cast<int>(link.direction)]),
                           LongLabel(link.name), link.spine});
      }
    }
  }
  writer_.replace<LinkRecord>(records);
}

}  // namespace synclab
