#include "record/message_analysis.h"

#include <algorithm>
#include <array>
#include <limits>
#include <tuple>

#include "comm/request.h"

namespace synclab {
namespace {

// A round is cut into up to this many stretches of time, with a few messages a rank in each.
constexpr int64_t kMostStretches = 16;
constexpr int64_t kMessagesPerStretch = 8;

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

auto channel_of(const MessageEnd& end) { return std::tie(end.src, end.dst, end.tag); }

}  // namespace

void MessageAnalysis::add(const MessageEnd& end) {
  rounds_[round_of_[end.incoming ? end.dst : end.src]].ends.push_back(end);
}

void MessageAnalysis::add(const RoundEnd& mark) {
  const auto round = rounds_.try_emplace(round_of_[mark.rank]++).first;
  if (++round->second.marks < ranks_) return;
  std::vector<MessageEnd>& ends = round->second.ends;
  ends.insert(ends.end(), unmatched_.begin(), unmatched_.end());
  std::vector<MessageRecord> messages = join(ends, mark);
  rounds_.erase(round);
  add_to_pairs(messages, mark.timed);
  if (mark.timed) ++loads_[mark.row].rounds;  // a local step has no messages, and counts too
  if (!mark.timed || messages.empty()) return;
  if (topology_) {
    add_to_links(messages, mark.row);
    write_ports(messages, mark);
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

// A message's contention can be below zero, when its rank notices several arrivals at once. The
// pair's sum is right all the same.
void MessageAnalysis::add_to_pairs(const std::vector<MessageRecord>& messages, bool timed) {
  for (const MessageRecord& message : messages) {
    const char purpose = message.purpose.text()[0];  // their initials differ
    const auto [entry, is_new] = pair_index_.try_emplace(
        (message.src * ranks_ + message.dst) * 256 + purpose, pairs_.size());
    if (is_new) pairs_.push_back({message.src, message.dst, 0, 0, 0, message.purpose});
    TrafficRecord& pair = pairs_[entry->second];
    pair.bytes += message.bytes;
    pair.messages += 1;
    if (timed) pair.contention_s += message.contention_s;
  }
}

void MessageAnalysis::add_to_links(std::vector<MessageRecord>& messages, int64_t row) {
  Loads& loads = loads_[row];
  loads.by_link.resize(topology_->links().size());
  std::vector<double> busy_until_s(loads.by_link.size(), -std::numeric_limits<double>::infinity());
  std::ranges::sort(messages, {}, &MessageRecord::start_s);
  for (const MessageRecord& message : messages) {
    const auto src = static_cast<int>(message.src);
    const auto dst = static_cast<int>(message.dst);
    const double left_s = std::max(message.start_s, message.end_s - topology_->latency_s(src, dst));
    for (const int link : topology_->route(src, dst)) {
      LinkLoad& load = loads.by_link[link];
      load.bytes += message.bytes;
      load.flow_s += left_s - message.start_s;
      load.busy_s += std::max(0.0, left_s - std::max(message.start_s, busy_until_s[link]));
      busy_until_s[link] = std::max(busy_until_s[link], left_s);
    }
  }
}

// A message's bytes are spread evenly over its time. Its real rate varies, so that can overfill a
// stretch, which is put right where the rates are known to hold.
void MessageAnalysis::write_ports(const std::vector<MessageRecord>& messages,
                                  const RoundEnd& mark) {
  const double first_s = messages.front().start_s;
  const double span_s = std::ranges::max(messages, {}, &MessageRecord::end_s).end_s - first_s;
  if (span_s <= 0) return;
  const int64_t stretches =
      std::clamp<int64_t>(std::ssize(messages) / ranks_ / kMessagesPerStretch, 1, kMostStretches);
  const double length_s = span_s / static_cast<double>(stretches);
  const auto start_of = [&](int64_t stretch) {
    return first_s + static_cast<double>(stretch) * length_s;
  };
  const auto stretch_at = [&](double time_s) {
    return std::min(static_cast<int64_t>((time_s - first_s) / length_s), stretches - 1);
  };

  std::vector<PortRecord> ports;
  ports.reserve(stretches * ranks_ * 2);
  for (int64_t i = 0; i < stretches * ranks_ * 2; ++i) {
    ports.push_back({mark.row, mark.step, i / 2 % ranks_, start_of(i / 2 / ranks_), length_s, 0, 0,
                     0, Label(kDirections[i % 2])});
  }
  // By rank, direction and whether it leads to node mates: a link's rate, and its use by stretch.
  std::vector<double> rates(size_t{4} * ranks_);
  std::vector<double> uses(rates.size() * stretches);
  for (const MessageRecord& message : messages) {
    const auto src = static_cast<int>(message.src);
    const auto dst = static_cast<int>(message.dst);
    const bool inside = topology_->node_of(src) == topology_->node_of(dst);
    const Path route = topology_->route(src, dst);
    const std::array links{
        inside ? *route.begin() : topology_->port_of(src, Direction::outbound),
        inside ? *std::prev(route.end()) : topology_->port_of(dst, Direction::inbound)};
    const double duration_s = message.end_s - message.start_s;
    for (int64_t s = stretch_at(message.start_s); s <= stretch_at(message.end_s); ++s) {
      const double within_s = std::max(
          0.0, std::min(message.end_s, start_of(s + 1)) - std::max(message.start_s, start_of(s)));
      const double bytes =
          static_cast<double>(message.bytes) * (duration_s > 0 ? within_s / duration_s : 1);
      for (const int side : {0, 1}) {
        const int64_t port = int64_t{side == 0 ? src : dst} * 2 + side;
        const int64_t link = port * 2 + (inside ? 1 : 0);
        rates[link] = topology_->rates()[links[side]];
        uses[link * stretches + s] += bytes / rates[link] / length_s;
        ports[s * ranks_ * 2 + port].flows += within_s / length_s;
      }
    }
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

void MessageAnalysis::write_totals() {
  writer_.replace<TrafficRecord>(pairs_);
  constexpr std::array kKinds{"port", "uplink", "pcie", "inside"};
  std::vector<LinkRecord> records;
  for (const auto& [row, loads] : loads_) {
    const auto rounds = static_cast<double>(loads.rounds);
    for (size_t i = 0; i < loads.by_link.size(); ++i) {
      const Link& link = topology_->links()[i];
      const LinkLoad& load = loads.by_link[i];
      records.push_back({row, link.first_rank, link.ranks, link.bytes_per_s,
                         static_cast<double>(load.bytes) / rounds, load.busy_s / rounds,
                         load.busy_s > 0 ? load.flow_s / load.busy_s : 0,
                         Label(kKinds[static_cast<int>(link.kind)]),
                         Label(kDirections[static_cast<int>(link.direction)]),
                         LongLabel(link.name)});
    }
  }
  writer_.replace<LinkRecord>(records);
}

}  // namespace synclab
