#include "experiments/options/coarse_flows.h"

#include <cmath>

#include "ps/coarse_servers.h"
#include "ps/shard_roles.h"

namespace synclab {
namespace {

// Of the largest slice that a backend takes at once, which costs as much however little it holds.
struct Slice {
  double chunks;
  double messages;
};

Slice slice_of(const SyncSettings& settings, const Backend& backend, double workers) {
  const double hops = 2 * (workers - 1);
  const double ports = std::clamp<double>(settings.node_ports, 1, workers);
  if (backend.has_servers()) {
    const double shards = std::min<double>(workers, settings.ps.placement.servers.size());
    return {shards, shards * hops};
  }
  if (backend.name == "ring" || backend.name == "direct") return {workers, workers * hops};
  if (backend.name == "rings") return {workers * ports, workers * ports * hops};
  if (backend.name == "hierarchical" || backend.name == "auto")
    return {workers, 2 * workers * (ports + workers / ports - 2)};
  if (backend.name == "halving") return {std::min(workers, 32.0), 2 * workers * std::log2(workers)};
  return {1, backend.name == "doubling" ? workers * std::log2(workers) : hops};
}

}  // namespace

bool read_coarse_flows(Options& options, SyncOptions& sync, bool clips) {
  const std::string choice = options.choice("coarse-flows");
  const bool is_modelled = to_text(options.resolved().at("transport")) == "sim" &&
                           to_text(options.resolved().at("device")) == "modelled";
  const bool knows_servers = sync.has_islands ||
                             std::ranges::none_of(sync.chosen, &Backend::has_servers) ||
                             ps::can_be_coarse(sync.settings.ps, clips);
  // Between islands, flows are never coarse.
  const bool knows_sums = sync.has_islands ? !is_block(sync.settings.wire) : !sync.compresses();
  sync.settings.coarse_flows = choice == "on";
  if (choice == "on" && !knows_sums)
    refuse("--coarse-flows knows nothing of --compress, fp8 and int8; leave it out");
  if (choice == "on" && !is_modelled)
    refuse("--coarse-flows is for `synclab simulate` without arithmetic");
  if (choice == "on" && !knows_servers) {
    refuse(
        "--coarse-flows takes only colocated servers under bsp, without --clip, --priority, "
        "--stagger or --sharding tensor; leave it out");
  }
  return choice == "auto" && is_modelled && knows_servers && knows_sums && !options.flag("trace");
}

double count_messages(const SyncOptions& sync, const Backend& backend, const Group& workers,
                      std::span<const Range> buckets, int64_t most_chunks) {
  if (sync.settings.coarse_flows || backend.is_library()) return 0;
  const Codec& codec = codec_of(sync.settings.wire);
  const int64_t largest = codec.bytes_for(std::ranges::max(buckets, {}, &Range::count).count);
  int64_t chunk =
      std::max(sync.settings.chunk_bytes, most_chunks > 0 ? ceil_div(largest, most_chunks) : 0);
  if (const ps::Options& servers = sync.settings.ps;
      backend.has_servers() && servers.site_reduce()) {
    int64_t bytes = 0;
    for (const Range& bucket : buckets) bytes += codec.bytes_for(bucket.count);
    chunk = ps::limit_chunk_bytes(servers, servers.placement.among(workers), bytes, chunk);
  }
  const Slice slice = slice_of(sync.settings, backend, workers.size());
  double slices = 0;
  for (const Range& bucket : buckets)
    slices += std::ceil(static_cast<double>(ceil_div(codec.bytes_for(bucket.count), chunk)) /
                        slice.chunks);
  return slices * slice.messages;
}

// Each rank has a few tables by rank. The plans hold each message of a slice.
int64_t simulator_bytes(const SyncOptions& sync, int ranks, double messages) {
  constexpr double kBytesAPair = 80;
  constexpr double kBytesAStep = 200;
  constexpr double kBytesAMessage = 220;
  double steps = 0;
  for (const Backend& backend : sync.chosen)
    steps += slice_of(sync.settings, backend, ranks).messages;
  return static_cast<int64_t>(kBytesAPair * ranks * ranks +
                              kBytesAStep * std::min(steps, messages) + kBytesAMessage * messages);
}

}  // namespace synclab
