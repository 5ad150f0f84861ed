#include "experiments/options/sync_options.h"

#include <algorithm>

#include "core/text.h"
#include "core/units.h"
#include "experiments/options/hardware_options.h"
#include "experiments/options/sending_less.h"
#include "ps/switch/switch_sums.h"
#include "runtime/even_all_to_all.h"

namespace synclab {
namespace {

// Islands sum on all the ports of their nodes, as they do under `ps`.
const char* default_backend(Options& options, const SyncOptions& sync) {
  if (sync.local_steps == 1) return "ring";
  const std::optional<Topology> topology = read_topology(options, sync.ranks);
  const bool has_ports = topology && topology->network().ports_per_node > 1;
  return has_ports && (options.given("islands") || topology->sites() > 1) ? "rings" : "ring";
}

std::map<int, double> parse_delays(std::string_view list, int ranks) {
  std::map<int, double> delays;
  if (list.empty()) return delays;
  for (const std::string_view entry : split(list, ',')) {
    const auto parts = split(entry, ':');
    if (parts.size() != 2) refuse("expected RANK:TIME, such as 1:20ms, not {}", in_quotes(entry));
    delays[static_cast<int>(parse_integer(parts[0], 0, ranks - 1))] = parse_time(parts[1]);
  }
  return delays;
}

ElementType read_wire(Options& options) {
  return (*std::ranges::find(codecs(), options.choice("wire"), &Codec::name))->type();
}

void check_combination(const Backend& backend, const SyncSettings& settings) {
  if (settings.collective == Collective::all_to_all) {
    if (!has_all_to_all(backend))
      refuse("--sync {} has no all-to-all; use direct, ring, auto, mpi or nccl", backend.name);
    if (settings.wire != ElementType::f32)
      refuse("an all-to-all moves its bytes as they are; leave out --wire");
    return;
  }
  const bool is_half = settings.collective == Collective::reduce_scatter ||
                       settings.collective == Collective::all_gather;
  const bool is_offered = backend.is_nccl() ? is_half : backend.has_halves();
  if (settings.collective != Collective::all_reduce && !is_offered) {
    refuse("--collective {} comes from our schedules, and --sync {} has none; use ring or auto",
           name_of(settings.collective), backend.name);
  }
  if (settings.wire == ElementType::bf16 && backend.name == "mpi") {
    refuse("MPI has no sum of bf16; use another --wire or --sync");
  }
}

}  // namespace

Collective read_collective(Options& options) {
  const std::string name = options.choice("collective");
  int number = 0;
  while (name != name_of(static_cast<Collective>(number))) ++number;
  return static_cast<Collective>(number);
}

SyncChoice SyncOptions::bind(const Backend& backend, const Rank& rank, int64_t most_chunks) const {
  const auto through = [this, &rank, most_chunks](const Backend& which, bool may_be_coarse) {
    return [this, &which, &rank, most_chunks, may_be_coarse](SyncSetup setup) {
      BackendContext site{rank.transport, rank.mpi, settings, rank.plans, rank.network, known};
      site.settings.coarse_flows = settings.coarse_flows && may_be_coarse;
      if (rank.scales_chunks) {
        const int64_t largest = std::ranges::max(setup.buckets, {}, &Range::count).count;
        site.settings.chunk_bytes =
            std::max(settings.chunk_bytes,
                     codec_of(settings.wire).bytes_for(ceil_div(largest, most_chunks)));
      }
      if (settings.collective == Collective::all_to_all)
        return make_all_to_all_sync(which, site, std::move(setup));
      return make_sync(which, site, std::move(setup));
    };
  };
  // Between islands a sum has few ranks, and the latency of its messages matters.
  return {backend.name,
          settings.workers,
          through(backend, !has_islands),
          settings.wire,
          backend.mixes_precision,
          settings.compression,
          through(in_step(backend), true)};
}

SyncOptions read_run_options(Options& options, int ranks) {
  SyncOptions sync;
  sync.ranks = ranks;
  sync.settings.workers = Group::of_first(ranks);
  sync.settings.wire = read_wire(options);
  sync.settings.mpi_call =
      options.choice("mpi-call") == "blocking" ? MpiCall::blocking : MpiCall::nonblocking;
  sync.seed = read_seed(options);
  sync.lateness = {
      options.read("delay", [&](std::string_view v) { return parse_delays(v, ranks); }),
      options.time("jitter"), sync.seed, sync.settings.workers};
  return sync;
}

SyncOptions read_sync_options(Options& options, const Backends& backends, int ranks) {
  SyncOptions sync = read_run_options(options, ranks);
  sync.known = backends;
  if (options.takes("local-steps"))
    sync.local_steps = options.integer("local-steps", 1, 1'000'000'000);
  options.default_to("sync", default_backend(options, sync));
  sync.chosen =
      options.read("sync", [&](std::string_view v) { return choose_backends(v, backends); });
  options.resolve("sync", join(names_of<Backend>(sync.chosen), ","));

  if (std::ranges::any_of(sync.chosen, &Backend::has_servers)) {
    sync.settings.ps = read_ps_options(options, ranks, sync.local_steps);
    sync.settings.workers = sync.settings.ps.placement.workers;
    if (options.flag("site-reduce") && !sync.settings.ps.site_reduce())
      sync.warnings.emplace_back("--site-reduce changes nothing, since all ranks are in one site");
  } else if (const std::string unused = pass_over_ps_options(options, ranks); !unused.empty()) {
    sync.warnings.push_back(unused);
  }
  if (const std::optional<Topology> topology = read_topology(options, ranks)) {
    sync.settings.node_ports = topology->network().stripe ? 1 : topology->network().ports_per_node;
    sync.settings.tiers = topology->tiers();
    if (const int sites = topology->network().sites; ranks > 1 && topology->sites() < sites) {
      sync.warnings.push_back(fmt::format(
          "the ranks reach only {} of the network's {} sites, since they fill the nodes in order",
          topology->sites(), sites));
    }
  }
  if (std::ranges::any_of(sync.chosen, &Backend::is_switch)) {
    const std::optional<Topology> topology = read_topology(options, ranks);
    const bool is_simulated = to_text(options.resolved().at("transport")) == "sim";
    ps::require_switch_sums(is_simulated ? &topology->network() : nullptr);
  }
  if (options.takes("collective")) sync.settings.collective = read_collective(options);
  sync.lateness.workers = sync.settings.workers;
  for (const Backend& backend : sync.chosen) check_combination(backend, sync.settings);
  read_compression(options, sync);
  sync.settings.chunk_bytes = options.size("chunk", kFloatBytes);
  return sync;
}

}  // namespace synclab
