#include "experiments/sync_options.h"

#include <algorithm>
#include <limits>

#include "core/text.h"
#include "core/units.h"
#include "ps/placement.h"

namespace synclab {
namespace {

constexpr int64_t kMostRanks = 1 << 20;

Backends choose_backends(std::string_view list, const Backends& backends) {
  std::vector<std::string> known(backends.size());
  std::ranges::transform(backends, known.begin(), &Backend::name);
  Backends chosen;
  for (const std::string_view word : split(list, ',')) {
    const std::string name = lower(word);
    const auto backend = std::ranges::find(backends, name, &Backend::name);
    if (backend == backends.end()) {
      refuse("unknown backend {}; choose {}", in_quotes(word), either(known));
    }
    if (std::ranges::find(chosen, name, &Backend::name) != chosen.end()) {
      refuse("{} is listed twice", in_quotes(word));
    }
    chosen.push_back(*backend);
  }
  return chosen;
}

std::vector<int> parse_ranks(std::string_view list, int ranks) {
  std::vector<int> parsed;
  if (list.empty()) return parsed;
  for (const std::string_view word : split(list, ',')) {
    parsed.push_back(static_cast<int>(parse_integer(word, 0, ranks - 1)));
  }
  return parsed;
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

void place_ranks(Options& options, int ranks, SyncOptions& sync) {
  const bool dedicated = options.choice("placement") == "dedicated";
  std::optional<int> shards;
  if (options.given("shards")) shards = static_cast<int>(options.integer("shards", 1, kMostRanks));
  const std::vector<int> listed =
      options.read("server-ranks", [&](std::string_view v) { return parse_ranks(v, ranks); });

  if (std::ranges::none_of(sync.chosen, &Backend::has_servers)) {
    if (dedicated || shards || !listed.empty()) {
      ps::place(ps::PlacementKind::colocated, ranks, shards, listed);  // nonsense is still refused
      sync.warnings.emplace_back(
          "--placement, --shards and --server-ranks apply only to --sync ps");
    }
    sync.settings.workers = Group::of_first(ranks);
    return;
  }
  const ps::Placement placement =
      ps::place(dedicated ? ps::PlacementKind::dedicated : ps::PlacementKind::colocated, ranks,
                shards, listed);
  sync.settings.workers = placement.workers;
  sync.settings.servers = placement.servers;
  std::vector<std::string> servers;
  for (const int server : placement.servers.ranks()) servers.push_back(std::to_string(server));
  options.resolve("shards", int64_t{placement.servers.size()});
  options.resolve("server-ranks", join(servers, ","));
}

}  // namespace

SyncChoice SyncOptions::bind(const Backend& backend, const Rank& rank) const {
  return {backend.name, settings.workers, [this, &backend, &rank](SyncSetup setup) {
            constexpr int64_t kMostChunks = 256;  // of a bucket
            BackendSite site{rank.transport, rank.mpi, settings, rank.plans};
            if (rank.scales_chunks) {
              const int64_t largest = std::ranges::max(setup.buckets, {}, &Range::count).count;
              site.settings.chunk_bytes =
                  std::max(settings.chunk_bytes, ceil_div(largest, kMostChunks) * kFloatBytes);
            }
            return backend.make(site, std::move(setup));
          }};
}

SyncOptions read_sync_options(Options& options, const Backends& backends, int ranks) {
  SyncOptions sync;
  options.default_to("sync", "ring");
  sync.chosen =
      options.read("sync", [&](std::string_view v) { return choose_backends(v, backends); });
  std::vector<std::string> names(sync.chosen.size());
  std::ranges::transform(sync.chosen, names.begin(), &Backend::name);
  options.resolve("sync", join(names, ","));

  place_ranks(options, ranks, sync);
  sync.settings.chunk_bytes = options.size("chunk", kFloatBytes);
  sync.settings.mpi_call =
      options.choice("mpi-call") == "blocking" ? MpiCall::blocking : MpiCall::nonblocking;
  sync.seed = options.integer("seed", 0, std::numeric_limits<int64_t>::max());
  sync.lateness = {
      options.read("delay", [&](std::string_view v) { return parse_delays(v, ranks); }),
      options.time("jitter"), sync.seed};
  return sync;
}

}  // namespace synclab
