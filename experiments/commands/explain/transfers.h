// Why a transfer on the critical path took as long as it did: which link was full, and for how
// long.
//
// A file has each link's bytes, each pair's bytes, and when each operation ran. The pairs' routes
// tell whose bytes a link carried, and an operation's bytes are spread evenly over its time.
#pragma once

#include <optional>
#include <vector>

#include "experiments/commands/explain/critical_path.h"
#include "network/topology.h"

namespace synclab::explain {

// The times add up to the leg's.
struct TransferTimes {
  const LinkRecord* link = nullptr;  // the busiest on its way; null if none is known
  int64_t equals = 0;                // other links that had as much to do

  double full_s = 0;     // what that link needs for all the bytes that it carried meanwhile
  double hot_s = 0;      // more, for a rank whose experts have more tokens than the mean
  double slowed_s = 0;   // it had a message under way, but below its rate
  double latency_s = 0;  // the rest, up to what latencies can explain
  double other_s = 0;
};

class Transfers {
 public:
  Transfers(const Hdf5File& file, const Summary& run, const History& history);

  TransferTimes divide(const Leg& leg) const;

 private:
  struct Burst {
    double from_s = 0;
    double until_s = 0;
    double bytes = 0;
  };

  // Of a CallGroup.
  struct Usage {
    std::vector<Burst> bursts;  // by end
    double longest_s = 0;
    double bytes_a_round = 0;
    std::vector<int> links;
    double latency_s = 0;  // the longest between its ranks

    double bytes_within(double from_s, double until_s) const;
  };

  void add_bursts();
  void route_pairs(const Hdf5File& file);
  void scale_links_to_pairs();
  void share_links();
  std::vector<int> groups_of(const TrafficRecord& pair) const;
  double most_latency_s(const Leg& leg) const;
  double evenness(const Usage& usage, const LinkRecord& link) const;

  const History& history_;
  std::optional<Topology> topology_;
  double chunk_bytes_;
  std::vector<LinkRecord> links_;
  std::vector<std::map<int, double>> shares_;  // by link, then by group: of the link's bytes
  std::vector<Usage> usages_;                  // by group
  std::vector<std::vector<int>> groups_with_;  // by rank
};

// The network that the run was simulated or shaped on, or that its ranks measured at the start.
std::optional<Network> recorded_network(const Summary& run);

}  // namespace synclab::explain
