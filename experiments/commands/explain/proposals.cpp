// Which changes are worth a simulation, by what is on the critical path.
#include <algorithm>

#include "core/units.h"
#include "experiments/commands/explain/changes.h"
#include "experiments/commands/explain/history.h"
#include "experiments/commands/plan/layouts.h"
#include "experiments/options/sync_options.h"

namespace synclab::explain {
namespace {

using Kind = Change::Kind;

// An option and its value; a flag has none.
using Settings = std::vector<std::pair<std::string, std::string>>;

class Proposals {
 public:
  Proposals(const Rerun& rerun, std::span<const Cause> causes)
      : rerun_(rerun),
        causes_(causes),
        config_(rerun.as_it_is().config),
        topology_(rerun.topology()),
        network_(topology_.network()),
        sync_s_(time_if([](const Cause& cause) {
          return cause.kind == "update" || cause.kind == "encode" || cause.kind == "other" ||
                 (cause.is_transfer && CallGroup{cause.parallelism}.purpose() == "gradients");
        })) {}

  std::vector<Change> all() && {
    if (config_.all().contains("sync")) {
      backends();
      servers();
      sizes();
    }
    if (rerun_.trains()) layouts();
    if (config_.integer("experts") > 0) experts();
    formats();
    links();
    devices();
    return std::move(changes_);
  }

 private:
  template <class Counts>
  double time_if(Counts counts) const {
    double time_s = 0;
    for (const Cause& cause : causes_) time_s += counts(cause) ? cause.time_s : 0;
    return time_s;
  }
  double time_of(std::string_view kind) const {
    return time_if([&](const Cause& cause) { return cause.kind == kind; });
  }
  double time_serving(std::string_view parallelism) const {
    return time_if([&](const Cause& cause) { return cause.parallelism == parallelism; });
  }

  // What is set already is left out.
  void add(std::string what, const Settings& settings, double hope_s, Kind kind = Kind::same) {
    Words arguments;
    for (const auto& [name, value] : settings) {
      const auto now = config_.all().find(name);
      if (now == config_.all().end()) return;  // the command has no such option
      if (name != "set" && to_text(now->second) == (value.empty() ? "1" : value)) continue;
      arguments.push_back("--" + name);
      if (!value.empty()) arguments.push_back(value);
    }
    if (!arguments.empty()) changes_.push_back({std::move(what), arguments, kind, hope_s});
  }

  void set(std::string what, const std::string& keys, double hope_s) {
    add(std::move(what), {{"set", rerun_.settings_to_keep() + keys}}, hope_s, Kind::hardware);
  }

  bool has_gpus() const {
    return rerun_.is_simulated() ? network_.device.profile.compute_capability > 0
                                 : rerun_.recorded().config.text("device") == "cuda";
  }
  bool has_node_mates() const { return network_.ranks_per_node > 1 && topology_.nodes() > 1; }
  bool is_ps() const { return config_.text("sync") == "ps"; }

  void backends() {
    const auto backend = [&](const char* what, const char* name) {
      add(what, {{"sync", name}}, sync_s_);
    };
    backend("the best algorithm for each size", "auto");
    if (has_gpus()) add("NCCL", {{"sync", "nccl"}}, sync_s_ + time_serving("tensor"));
    backend("one ring", "ring");
    if (network_.ports_per_node > 1) backend("a ring for each port", "rings");
    if (has_node_mates() || topology_.racks() > 1 || topology_.sites() > 1)
      backend("sum tier by tier", "hierarchical");
    if (network_.switch_sums_bytes > 0 && rerun_.is_simulated())
      backend("sum in the switches", "switch");
    backend("recursive halving and doubling", "halving");
  }

  void servers() {
    const int ranks = topology_.ranks();
    Settings on_all{{"sync", "ps"}, {"placement", "colocated"}};
    if (rerun_.was_given("shards")) on_all.emplace_back("shards", std::to_string(ranks));
    if (rerun_.was_given("server-ranks")) {
      Words all;
      for (int rank = 0; rank < ranks; ++rank) all.push_back(std::to_string(rank));
      on_all.emplace_back("server-ranks", join(all, ","));
    }
    const auto with = [&](Settings more) {
      if (!is_ps()) more.insert(more.begin(), on_all.begin(), on_all.end());
      return more;
    };
    const std::string servers = is_ps() ? "" : "servers that ";
    if (topology_.sites() > 1)
      add(servers + "sum in each site first", with({{"site-reduce", ""}}), sync_s_);
    if (has_node_mates())
      add(servers + "sum in each node first", with({{"node-reduce", ""}}), sync_s_);
    add("a server on every rank", on_all, sync_s_);
    if (!is_ps()) return;
    add("spread every tensor over all servers", {{"sharding", "bytes"}}, sync_s_);
    add("send the first layers first", {{"priority", ""}}, sync_s_);
    add("take turns at each server", {{"stagger", ""}}, sync_s_);
    if (config_.text("placement") == "colocated") return;
    add("let the workers serve too", {{"placement", "hybrid"}}, sync_s_);
    add("twice as many servers", {{"shards", std::to_string(2 * config_.integer("shards"))}},
        sync_s_);
    if (has_node_mates())
      add("spread the servers over the nodes", {{"spread-servers", ""}}, sync_s_);
  }

  void sizes() {
    constexpr int64_t kLeastBytes = 16 << 10;
    const auto resize = [&](const char* what, const char* option, int64_t bytes) {
      const std::string size = bytes % (1 << 20) == 0 ? fmt::format("{}M", bytes >> 20)
                                                      : fmt::format("{}K", bytes >> 10);
      if (bytes >= kLeastBytes) add(what, {{option, size}}, sync_s_);
    };
    const int64_t bucket = config_.integer("bucket");  // 0 for one a tensor
    resize("larger buckets", "bucket", bucket > 0 ? 4 * bucket : 25 << 20);
    resize("smaller buckets", "bucket", bucket / 4);
    if (time_of("latency") < sync_s_ / 4) return;
    resize("one bucket", "bucket",
           round_up(rerun_.recorded().root.integer("parameters") * kFloatBytes, 1 << 20));
    resize("larger messages", "chunk", 8 * config_.integer("chunk"));
  }

  void layouts() {
    const auto change = [&](const char* what, const char* option, int64_t value, double hope_s) {
      if (value > 0) add(what, {{option, std::to_string(value)}}, hope_s);
    };
    const int64_t zero = config_.integer("zero");
    change(zero == 0 ? "share out the optimiser's update" : "shard only the optimiser's state",
           "zero", 1, zero == 0 ? time_of("update") : sync_s_);

    const DeviceMesh mesh{rerun_.as_it_is().workers,
                          static_cast<int>(config_.integer("tensor-parallel")),
                          static_cast<int>(config_.integer("pipeline-parallel"))};
    const int64_t parts = config_.integer("micro-batches");
    const int64_t samples = config_.integer("batch") / mesh.dp_size();
    const double stages_s = time_of("bubble") + time_serving("pipeline");
    change("more micro-batches", "micro-batches", std::min(2 * parts, samples), time_of("bubble"));
    change("more micro-batches", "micro-batches", std::min(4 * parts, samples), time_of("bubble"));
    change("fewer micro-batches", "micro-batches", parts / 2, time_of("compute") + sync_s_);
    change("fewer stages", "pipeline-parallel", mesh.pp_size / 2, stages_s);
    change("less tensor parallelism", "tensor-parallel", mesh.tp_size / 2, time_serving("tensor"));

    Words shares;
    for (const int64_t share : plan::shares_by_speed(topology_, mesh, config_.integer("batch")))
      shares.push_back(std::to_string(share));
    if (!shares.empty())
      add("fewer samples for slow devices", {{"batch-shares", join(shares, ",")}},
          time_of("slow-rank"));
  }

  void experts() {
    const double tokens_s = time_serving("expert");
    const auto exchange = [&](const char* what, const char* name) {
      add(what, {{"exchange", name}}, tokens_s);
    };
    exchange("send tokens straight to their experts", "direct");
    exchange("send tokens in rounds", "pairwise");
    exchange("send tokens without counts", "low-latency");
    exchange("send every token to every rank", "allgather");
    if (has_node_mates()) exchange("send a token once to each node", "hierarchical");
    if (has_gpus()) exchange("send tokens with NCCL", "nccl");
    if (config_.integer("exchange-parts") == 1)
      add("overlap tokens and experts", {{"exchange-parts", "2"}}, tokens_s);
    if (const int64_t ways = config_.integer("expert-parallel"); ways > 1)
      add("experts over fewer ranks", {{"expert-parallel", std::to_string(ways / 2)}}, tokens_s);
    add("tokens in fp8 on their way there", {{"dispatch-wire", "fp8"}}, tokens_s, Kind::learning);
    add("experts with even loads", {{"routing", "balanced"}}, time_of("hot-expert"),
        Kind::learning);
  }

  void formats() {
    const double bytes_s = time_if([](const Cause& cause) { return cause.is_transfer; });
    const std::string wire = config_.text("wire");
    if (wire == "fp32" || wire == "fixed64")
      add("16 bits on the wire", {{"wire", "bf16"}}, bytes_s, Kind::learning);
    if (!wire.ends_with('8'))
      add("8 bits on the wire", {{"wire", "int8"}}, bytes_s, Kind::learning);
    if (network_.device.bf16_speedup > 1)
      add("compute in bf16", {{"precision", "bf16"}}, time_of("compute"), Kind::learning);
  }

  void links() {
    const auto twice = [](const char* key, double bytes_per_s) {
      return fmt::format("{}={:.6g}gbit", key, 2 * bytes_per_s / 125e6);
    };
    const auto faster = [&](const char* what, const char* kind, const char* key, double rate) {
      if (rate > 0) set(fmt::format("{} twice as fast", what), twice(key, rate), time_of(kind));
    };
    faster("ports", "port", "port-rate", network_.port_bytes_per_s);
    faster("uplinks", "uplink", "uplink-rate", network_.rack_bytes_per_s());
    faster("links between sites", "site", "site-rate", network_.site_bytes_per_s);
    faster("links inside a node", "inside", "inside-rate", network_.inside_bytes_per_s);
    faster("PCIe", "pcie", "pcie-rate", network_.pcie_bytes_per_s);
    if (network_.hashes_paths()) set("spray over all spines", "routing=spray", time_of("uplink"));

    Words halves;
    const auto halve = [&](const char* key, double time_s, bool applies) {
      if (applies && time_s > 0)
        halves.push_back(fmt::format("{}={:.6g}us", key, time_s / 2 * 1e6));
    };
    halve("latency", network_.latency_s, topology_.nodes() > 1);
    halve("inside-latency", network_.inside_latency_s, topology_.nodes() < topology_.ranks());
    halve("site-latency", network_.site_latency_s, topology_.sites() > 1);
    if (!halves.empty()) set("half the latency", join(halves, ","), time_of("latency"));
  }

  void devices() {
    const DeviceSpeed& device = network_.device;
    set("devices twice as fast",
        fmt::format("device-flops={:.6g}tflops,device-memory-rate={:.6g}GB/s",
                    2 * device.flops_per_s / 1e12, 2 * device.memory_bytes_per_s / 1e9),
        time_of("compute") + time_of("update"));
    Settings on_time;
    if (rerun_.was_given("delay")) on_time.emplace_back("delay", "0:0");
    if (config_.real("jitter") > 0) on_time.emplace_back("jitter", "0");
    add("no rank is held back", on_time, time_of("delay") + time_of("slow-rank"), Kind::workload);
  }

  const Rerun& rerun_;
  std::span<const Cause> causes_;
  const Facts& config_;
  const Topology& topology_;
  const Network& network_;
  double sync_s_;  // what a backend decides: its transfers, and where the update runs
  std::vector<Change> changes_;
};

}  // namespace

std::vector<Change> propose_changes(const Rerun& rerun, std::span<const Cause> causes) {
  return Proposals(rerun, causes).all();
}

}  // namespace synclab::explain
