#include "ps/coarse_servers.h"

#include <cmath>
#include <numeric>

#include "core/statistics.h"
#include "device/modelled/costs.h"
#include "ps/shard_roles.h"
#include "ps/teams.h"
#include "sim/coarse_flows.h"

namespace synclab::ps {
namespace {

// One pass over the trees, for all workers.
struct Trees {
  Trees(const Placement& given, const Teams& teams, std::span<const int64_t> shares,
        double answer_over_push, const Topology& topology)
      : placement(given), shards(placement.servers.size()), blocks(teams.most_blocks()) {
    const auto whole = static_cast<double>(std::reduce(shares.begin(), shares.end()));
    TrafficPattern::Builder pairs;
    const int first = placement.servers[0];
    std::vector<int> heard(shards);
    teams.for_each_push([&](int shard, int from, int to) {
      const double share = static_cast<double>(shares[shard]) / whole;
      pairs.add(from, to, share);
      pairs.add(to, from, answer_over_push * share);
      relays = relays || to != placement.servers[shard];
      if (to != first) return;
      ++heard[shard];
      latency_s = std::max(latency_s, topology.latency_s(from, to));
      if (topology.site_of(from) == topology.site_of(to))
        near_latency_s = std::max(near_latency_s, topology.latency_s(from, to));
    });
    pattern = pairs.build(topology);
    children = heard[0];
    for (const int pushes : heard) {
      passes += static_cast<double>(ceil_div(pushes, Transport::kPeersAtOnce));
      terms += pushes;
    }
  }

  Placement placement;
  std::shared_ptr<const TrafficPattern> pattern;
  int shards;
  int blocks;           // of tags
  bool relays = false;  // through delegates

  // Of the first server, for a chunk of each shard. It may be a delegate for the others.
  int children = 0;
  double passes = 0;
  double terms = 0;
  double latency_s = 0;
  double near_latency_s = 0;  // within its site
};

// The most chunks of a shard that are in flight.
int depth_of(const ShardRoles& worker) {
  int depth = worker.serving ? worker.serving->depth : 1;
  for (const ShardRole& role : worker.pushing) depth = std::max(depth, role.depth);
  return depth;
}

class CoarseServers final : public GradientSync {
 public:
  CoarseServers(Transport& transport, SyncSetup given, const Options& options, int64_t chunk_bytes)
      : GradientSync(transport, std::move(given)),
        sums_in_sites_(options.site_reduce()),
        member_(transport, setup().workers, {setup().channel}, 0),
        trees_(member_.queue().shared<Trees>("servers", [&] {
          const Placement placement = options.placement.among(setup().workers);
          return Trees(placement, Teams(options, placement, transport.nodes()),
                       shares_of(options, placement, transport.nodes()),
                       static_cast<double>(element_bytes(answers_of(setup()).type)) /
                           static_cast<double>(element_bytes(setup().wire.type)),
                       member_.queue().topology());
        })) {
    if (!is_worker()) return;
    depth_ = member_.queue().shared<int>("depth", [&] {
      // Flows need no tags, so they also carry more shards than messages could.
      if (trees_.blocks > Tags::kMostBlocks) return transport.pipeline_depth();
      return depth_of(ShardRoles(transport, setup(), options, chunk_bytes));
    });
    int64_t count = 0;
    for (const Range& bucket : setup().buckets) count += bucket.count;
    chunk_bytes_ = limit_chunk_bytes(options, trees_.placement, bytes_of(count), chunk_bytes);
  }

  const char* operation() const override { return "push-pull"; }
  TrainingState state() const override { return {}; }

 private:
  void on_begin_step() override { joined_ = 0; }

  double on_finish_step(std::optional<double> /*all_squares*/) override {
    if (is_worker()) wait_until([&] { return ended() == buckets(); });
    return kUnknown;
  }

  void advance() override {
    for (; joined_ < ready(); ++joined_) {
      const int64_t count = setup().buckets[joined_].count;
      transport().device().occupy(Stream::communication, {.exact_s = summing_s(count)});
      member_.join(nullptr, [&](auto /*parts*/) { return describe(count); });
    }
    while (ended() < joined_ && member_.advance())
      end_bucket(ended(), answers_of(setup()),
                 setup().optimizer ? setup().parameters : setup().gradients);
  }

  int64_t bytes_of(int64_t count) const { return count * element_bytes(setup().wire.type); }

  // A shard's.
  double chunks_of(int64_t count) const {
    return static_cast<double>(ceil_div(ceil_div(bytes_of(count), trees_.shards), chunk_bytes_));
  }

  // A pass reads its terms, and reads and writes the sum. The optimiser does so with its state.
  double summing_s(int64_t count) const {
    const DeviceSpeed& device = member_.queue().topology().network().device;
    const int64_t state = setup().optimizer ? count + setup().optimizer->state_floats(count) : 0;
    const double moved = (trees_.terms + 2 * trees_.passes) * static_cast<double>(bytes_of(count)) +
                         2 * static_cast<double>(state * kFloatBytes);
    return chunks_of(count) * trees_.passes * device.profile.launch_s +
           time_s(device, Cost{.bytes = static_cast<int64_t>(moved / trees_.shards)});
  }

  sim::CoarseOperation describe(int64_t count) const {
    const Topology& topology = member_.queue().topology();
    const double chunks = chunks_of(count);
    sim::CoarseOperation operation{{trees_.pattern, static_cast<double>(bytes_of(count)), chunks}};
    if (count == 0) return operation;
    operation.call_s = topology.network().call_cost_s;
    operation.least_s = summing_s(count);
    operation.depth = depth_;

    // A chunk takes its links one after another, and those in flight take them together.
    std::array<double, 2> busiest_s{};  // inside the nodes, and between them
    for (const TrafficPattern::LinkAmount& link : trees_.pattern->links()) {
      double& most_s = busiest_s[link.messages_across_nodes > 0 ? 1 : 0];
      most_s =
          std::max(most_s, TrafficPattern::busy_s(topology, link, operation.traffic.bytes, chunks));
    }
    const double flow_s = operation.flow_s(topology);
    const double in_turn_s =
        std::max(flow_s, operation.least_s + (trees_.relays ? busiest_s[0] + busiest_s[1]
                                                            : std::ranges::max(busiest_s)));

    // A server hears its children a batch at a time, and answers them so. Where sites sum first,
    // the other sites are all in the first batch.
    const double batches =
        std::ceil(static_cast<double>(trees_.children) / Transport::kPeersAtOnce);
    const double later_s = sums_in_sites_ ? trees_.near_latency_s : trees_.latency_s;
    const double latencies_s = 2 * (trees_.latency_s + (batches - 1) * later_s);
    operation.after_s =
        latencies_s + (in_turn_s - flow_s) * std::min(1.0, operation.depth / chunks);
    operation.slice_s = latencies_s + in_turn_s / chunks;
    return operation;
  }

  bool sums_in_sites_;
  int64_t chunk_bytes_ = 0;
  int depth_ = 1;
  sim::CoarseMember member_;
  const Trees& trees_;
  int joined_ = 0;
};

}  // namespace

bool can_be_coarse(const Options& options, bool clips) {
  return options.is_synchronous() && !clips && !options.priority && !options.stagger &&
         !options.whole_tensors && options.placement.dedicated().size() == 0;
}

std::unique_ptr<GradientSync> make_coarse_servers(Transport& transport, SyncSetup setup,
                                                  const Options& options, int64_t chunk_bytes) {
  return std::make_unique<CoarseServers>(transport, std::move(setup), options, chunk_bytes);
}

}  // namespace synclab::ps
