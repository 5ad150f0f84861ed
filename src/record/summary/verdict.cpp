#include "record/summary/verdict.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "core/units.h"
#include "network/rates.h"
#include "record/hdf5_file.h"

namespace synclab {
namespace {

constexpr double kLittleExposed = 0.25;  // of a step
constexpr double kMuchSpread = 0.5;      // of the exposed time
constexpr double kSaturated = 0.5;       // of the transfer

constexpr double kFaster = 1.1;   // than another link
constexpr double kUneven = 1.25;  // times the mean of a leaf's uplinks

// Below this, a link that is busy most of the time is busy with the cost of its messages.
constexpr double kBulkBytes = 256 << 10;

// Of a link's rate. Sums in mapped memory can beat the copies that were timed, but not five times.
constexpr double kSurprisingUse = 1.005;
constexpr double kImpossibleUse = 5;

std::string percent(double share) { return fmt::format("{:.0f}%", 100 * share); }

bool is_one_rail(const Bottleneck& bottleneck, const Evidence& evidence) {
  return evidence.sync == "ring" && evidence.ports_per_node > 1 &&
         bottleneck.link.kind.text() == "port" && !bottleneck.is_slower() &&
         bottleneck.equals * evidence.ports_per_node <= 2 * bottleneck.of_its_kind &&
         bottleneck.stands_out();
}

bool is_above_nodes(const LinkRecord& link) {
  return link.kind.text() == "uplink" || link.kind.text() == "site";
}

// Whether two uplinks lead the same way between one leaf and the spines.
bool are_of_one_leaf(const LinkRecord& a, const LinkRecord& b) {
  const auto leaf = [](const LinkRecord& link) {
    return link.name.text().substr(0, link.name.text().find(" to spine"));
  };
  return a.spine >= 0 && b.spine >= 0 && a.direction.text() == b.direction.text() &&
         leaf(a) == leaf(b);
}

bool is_unevenly_hashed(const Bottleneck& bottleneck) {
  return bottleneck.spines > 0 && bottleneck.over_its_leaf() > kUneven;
}

// For a link that has bytes to carry, and yet stays below its rate.
const char* advice_on_idling(const Evidence& evidence) {
  if (evidence.sync == "switch") return "the switches' slots hold it back; raise switch-sums";
  if (evidence.has_site_window)
    return "each connection between sites waits for its window; raise site-window";
  return "it is busy but below its rate, so the hosts hold it back: by what each message costs "
         "them, or by their memory or cores; try --chunk";
}

const char* advice_on_sites(const Bottleneck& bottleneck, const Evidence& evidence) {
  const bool has_mates = bottleneck.link.ranks > 1;
  if (evidence.sync == "ps" && has_mates && !evidence.sums_in_sites)
    return "--site-reduce sends one push for all the ranks of a site";
  if (evidence.sync == "ps" && bottleneck.stands_out())
    return "give every site the same share of the servers";
  const bool crosses_least = evidence.chooses || evidence.sync == "ps" ||
                             evidence.sync == "hierarchical" || evidence.sync == "switch";
  return crosses_least ? "a faster link or less data helps"
                       : "another backend may cross it less; try --sync hierarchical or auto";
}

// Null if there is none.
const char* advice_on_servers(const Bottleneck& bottleneck, const Evidence& evidence) {
  const bool stands_out = bottleneck.stands_out();
  const std::string_view kind = bottleneck.link.kind.text();
  if (evidence.sync != "ps") return nullptr;
  if (stands_out && evidence.whole_tensors)
    return "--sharding bytes spreads the large tensors over all shards";
  if (stands_out && kind != "uplink" && bottleneck.link.flows > 1.1)
    return evidence.colocated ? "raise --shards" : "raise --shards, or use --placement colocated";
  const bool has_mates =
      bottleneck.link.ranks > 1 || (kind == "port" && evidence.ranks_per_node > 1);
  if (kind != "uplink" && has_mates && !evidence.sums_in_nodes)
    return "--node-reduce sends one push for all the ranks of a node";
  return nullptr;
}

std::string advice_on(const Bottleneck& bottleneck, const Evidence& evidence) {
  const std::string_view kind = bottleneck.link.kind.text();
  const bool is_ring = evidence.sync == "ring";
  if (bottleneck.is_slower())
    return "it is slower than the others; mend it, or leave out the ranks behind it";
  if (bottleneck.needs_s() < kSaturated * std::min(evidence.transfer_s, bottleneck.link.busy_s))
    return advice_on_idling(evidence);
  if (evidence.tp_size > 1 && kind != "inside" && !evidence.tp_stays_in_nodes)
    return "keep the ranks of --tensor-parallel inside a node, or lower it";
  if (kind == "site") return advice_on_sites(bottleneck, evidence);
  if (is_unevenly_hashed(bottleneck)) return "routing = spray spreads each flow over all spines";
  if (is_one_rail(bottleneck, evidence) && !evidence.chooses)
    return "--sync rings, hierarchical or auto uses all ports";
  if (evidence.tp_size > 1 && kind == "inside")
    return "tensor parallelism uses it too; try a lower --tensor-parallel";
  if (const char* advice = advice_on_servers(bottleneck, evidence)) return advice;
  if (kind == "uplink" || kind == "pcie" || bottleneck.stands_out()) {
    if (evidence.chooses || evidence.sync == "switch") return "a faster link or less data helps";
    return is_ring ? "another algorithm may cross it less; try --sync auto"
                   : "another backend may cross it less; try --sync ring or auto";
  }
  if (evidence.sync == "tree" || evidence.sync == "binomial" || evidence.sync == "doubling") {
    return "--sync ring sends fewer bytes";
  }
  if (evidence.training) return "raise --batch, so that more computation hides it";
  // A ring over n links sends 2(n - 1)/n of the buffer, which for two is just a worker's push.
  if (is_ring && bottleneck.link.ranks <= 1 && bottleneck.links_of_its_kind() > 2) {
    return "--sync ps with as many dedicated --shards as workers sends each port less";
  }
  return "the links are evenly used; faster ones help";
}

Verdict bound_by_link(const Bottleneck& bottleneck, const Evidence& evidence) {
  const LinkRecord& link = bottleneck.link;
  // The transfer is the workers' mean, and the busiest link may work for longer.
  const double use = bottleneck.needs_s() / std::max(evidence.transfer_s, link.busy_s);
  if (use > kImpossibleUse) {
    return {"unknown",
            fmt::format("{} carried {:.0f} times its supposed {}", link.name.text(), use,
                        format_rate(link.bytes_per_s)),
            "the rate was timed on a busy machine, or the messages fit in a shaped link's bursts; "
            "do not trust contention_s or utilisation"};
  }
  std::string reason =
      fmt::format("bound by {}: {:.1f} flows at once use {} of its {}", link.name.text(),
                  link.flows, percent(use), format_rate(link.bytes_per_s));
  if (bottleneck.equals > 2) reason += fmt::format(", as on {} more links", bottleneck.equals - 1);
  if (is_one_rail(bottleneck, evidence))
    reason += fmt::format(", since one ring leaves a node by one of its {} ports",
                          evidence.ports_per_node);
  if (is_unevenly_hashed(bottleneck))
    reason += fmt::format("; ECMP gave it {:.1f} times its share", bottleneck.over_its_leaf());
  if (use > kSurprisingUse) reason += " (sums in cache and a shaped link's bursts can pass a rate)";
  return {std::string(link.kind.text()), reason, advice_on(bottleneck, evidence)};
}

// Waits for a thin link show as a bubble too, or are spread over many small operations.
const Bottleneck* find_thin_link(const Evidence& e) {
  constexpr double kMuchWaiting = 0.2;  // of a step
  const double waiting_s = e.exposed_s + e.bubble_s;
  if (!e.training || waiting_s < kMuchWaiting * e.time_s || e.spread_s > kMuchSpread * waiting_s)
    return nullptr;
  const auto holds_up = [&](const std::optional<Bottleneck>& thin) {
    return thin && thin->needs_s() >= kMuchWaiting / 2 * e.time_s;  // its directions may take turns
  };
  if (holds_up(e.slower_link)) return &*e.slower_link;
  return holds_up(e.bottleneck) && is_above_nodes(e.bottleneck->link) ? &*e.bottleneck : nullptr;
}

}  // namespace

void Arrivals::add(int64_t last_rank, double spread_s) {
  spreads_s_.push_back(spread_s);
  ++times_last_[last_rank];
}

std::optional<int64_t> Arrivals::late_rank(double time_s, double clock_error_s) const {
  constexpr double kBarrierNoiseS = 50e-6;
  if (!(median_spread_s() > std::max({2 * clock_error_s, kBarrierNoiseS, time_s / 10})))
    return std::nullopt;
  for (const auto& [rank, times] : times_last_) {
    if (4 * times >= 3 * spreads_s_.size()) return rank;
  }
  return std::nullopt;
}

std::map<int64_t, Bottleneck> find_bottlenecks(const Hdf5File& file, bool only_slower) {
  std::map<std::string, std::vector<double>, std::less<>> rates;  // by kind, rising
  if (only_slower) {
    file.for_each<LinkRecord>([&](const LinkRecord& link) {
      rates[std::string(link.kind.text())].push_back(link.bytes_per_s);
    });
  }
  for (auto& [kind, all] : rates) std::ranges::sort(all);

  std::map<int64_t, Bottleneck> by_row;
  file.for_each<LinkRecord>([&](const LinkRecord& link) {
    const auto kind = rates.find(link.kind.text());
    if (only_slower && kind->second[kind->second.size() / 2] <= kFaster * link.bytes_per_s) return;
    // Of two directions that carry the same, the inbound one is where traffic converges.
    const auto weight = [](const LinkRecord& l) {
      return std::pair(Bottleneck{l}.needs_s(), l.direction.text() == "inbound");
    };
    const auto [entry, is_new] = by_row.try_emplace(link.row, Bottleneck{link});
    if (weight(link) > weight(entry->second.link)) entry->second.link = link;
  });
  file.for_each<LinkRecord>([&](const LinkRecord& link) {
    if (!by_row.contains(link.row)) return;
    Bottleneck& most = by_row[link.row];
    most.equals +=
        std::abs(Bottleneck{link}.needs_s() - most.needs_s()) <= 0.02 * most.needs_s() ? 1 : 0;
    if (link.kind.text() != most.link.kind.text()) return;
    ++most.of_its_kind;
    if (are_of_one_leaf(link, most.link)) {
      ++most.spines;
      most.leaf_bytes += link.bytes;
    }
    most.faster += link.bytes_per_s > kFaster * most.link.bytes_per_s ? 1 : 0;
  });
  return by_row;
}

Verdict judge(const Evidence& evidence) {
  const Evidence& e = evidence;
  if (std::isnan(e.time_s)) return {"unknown", "no step was completed", "see the run's error"};
  if (e.late_rank) {
    const char* advice = "look at that rank's device, binding or --delay";
    if (e.late_by_its_share)
      advice = "it has more samples than others; change --batch or --batch-shares";
    if (e.shares_cores) advice = "ranks share cores, so start fewer";
    return {
        "late-rank",
        fmt::format("bound by rank {}, which is late by {}", *e.late_rank, format_time(e.spread_s)),
        advice};
  }
  if (const Bottleneck* thin = find_thin_link(e)) return bound_by_link(*thin, e);
  if (e.bubble_s > std::max(e.exposed_s, kLittleExposed * e.time_s)) {
    return {"bubble",
            fmt::format("bound by the pipeline: stages wait for each other for {} of a step",
                        percent(e.bubble_s / e.time_s)),
            "raise --micro-batches, or lower --pipeline-parallel"};
  }
  if (e.training && e.exposed_s < kLittleExposed * e.time_s) {
    return {"compute",
            fmt::format("bound by compute: communication is exposed for {} of a step",
                        percent(e.exposed_s / e.time_s)),
            !e.could_use_zero ? "a faster network gains no more than that; faster devices do"
                              : "a faster network gains no more than that; faster devices do, and "
                                "on several replicas --zero 1 shortens the update"};
  }
  if (e.spread_s > kMuchSpread * e.exposed_s && !e.shares_cores) {
    return {"stragglers",
            fmt::format("bound by passing stragglers: arrivals spread over {}",
                        format_time(e.spread_s)),
            e.training ? "look for noise on the hosts or --jitter; a larger --batch averages it out"
                       : "look for noise on the hosts or --jitter"};
  }
  if (e.bottleneck && e.passes * e.bottleneck->needs_s() >= kSaturated * e.transfer_s)
    return bound_by_link(*e.bottleneck, e);
  if (e.shares_cores)
    return {"cores", "bound by ranks waiting for a core", "start no more ranks than cores"};
  if (!e.bottleneck)
    return {"unknown", "no traffic was seen", "compare with --sync ring on 2 or more ranks"};
  const LinkRecord& link = e.bottleneck->link;
  if (link.bytes >= kBulkBytes && link.busy_s >= kSaturated * e.transfer_s)
    return bound_by_link(*e.bottleneck, e);
  std::string advice = e.training ? "raise --bucket" : "send more at a time";
  if (e.has_one_bucket) advice = "the gradient is one bucket already, so raise --batch";
  const bool tree_is_shorter = e.bottleneck->links_of_its_kind() > 4;
  if (e.sync == "ring" && !e.chooses && tree_is_shorter)
    advice += ", or take fewer hops with --sync auto";
  return {"latency",
          fmt::format("bound by latency: the busiest link works for {} of the transfer",
                      percent(e.bottleneck->needs_s() / e.transfer_s)),
          advice};
}

}  // namespace synclab
