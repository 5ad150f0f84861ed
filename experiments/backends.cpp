#include "experiments/backends.h"

#include <utility>

#include "collectives/chooser.h"
#include "collectives/verifier.h"
#include "core/error.h"
#include "experiments/own_backend.h"
#include "ps/stale.h"
#include "ps/synchronous.h"
#include "train/all_reduce_sync.h"
#include "train/sharded_sync.h"
#include "transport/nccl/nccl_all_reduce.h"
#include "transport/staged_all_reduce.h"

namespace synclab {
namespace {

Recipe recipe_at(const BackendSite& site, const SyncSetup& setup, Algorithm algorithm) {
  return {algorithm, setup.zero > 0 ? Collective::reduce_scatter : site.settings.collective,
          setup.workers, Seating(setup.workers, site.transport.nodes(), site.settings.node_ports)};
}

// Around the one or two collectives that it needs, each from make(venue, collective).
template <class Make>
std::unique_ptr<GradientSync> make_collective_sync(const BackendSite& site, SyncSetup setup,
                                                   Make make) {
  Venue venue{site.transport, site.plans, site.settings.chunk_bytes, setup.channel};
  if (setup.zero == 0) {
    auto collective = make(venue, site.settings.collective);
    return std::make_unique<AllReduceSync>(site.transport, std::move(setup), std::move(collective));
  }
  // Chunks of equally many elements have the same owners, whatever their format.
  const int64_t chunk = std::max<int64_t>(1, venue.chunk_bytes / element_bytes(setup.wire.type));
  const Range slots = venue.slots;
  const auto make_half = [&](int half, Collective collective, ElementType format) {
    venue.chunk_bytes = chunk * element_bytes(format);
    venue.slots = slots.part(half, 2);
    return make(venue, collective);
  };
  auto scatter = make_half(0, Collective::reduce_scatter, setup.wire.type);
  auto gather = make_half(1, Collective::all_gather,
                          ShardedSync::gathered_as(setup.wire.type, setup.parameters.type));
  return std::make_unique<ShardedSync>(site.transport, std::move(setup), std::move(scatter),
                                       std::move(gather));
}

std::unique_ptr<GradientSync> make_auto(const BackendSite& site, SyncSetup setup) {
  std::vector<Chooser::Candidate> candidates;
  for (const Backend& other : site.others) {
    if (other.algorithm == nullptr || other.is_own) continue;
    candidates.push_back({other.name, recipe_at(site, setup, other.algorithm)});
  }
  const Chooser::Choices choices =
      Chooser::choose({site.transport, site.plans, site.settings.chunk_bytes}, candidates,
                      site.network, setup.buckets, setup.wire.type);
  return make_collective_sync(site, std::move(setup),
                              [&](const Venue& venue, Collective collective) {
                                return std::make_unique<Chooser>(venue, choices, collective);
                              });
}

std::unique_ptr<GradientSync> make_ps(const BackendSite& site, SyncSetup setup) {
  const ps::Options& options = site.settings.ps;
  const int64_t chunk_bytes = site.settings.chunk_bytes;
  if (options.consistency.kind == ps::Consistency::Kind::bsp) {
    return std::make_unique<ps::Synchronous>(site.transport, std::move(setup), options,
                                             chunk_bytes);
  }
  return std::make_unique<ps::Stale>(site.transport, std::move(setup), options, chunk_bytes);
}

std::unique_ptr<GradientSync> make_mpi(const BackendSite& site, SyncSetup setup) {
  auto all_reduce = make_mpi_all_reduce(*site.mpi, setup.workers, site.settings.mpi_call);
  if (site.transport.device().memory_kind() == MemoryKind::device) {
    all_reduce = std::make_unique<StagedAllReduce>(std::move(all_reduce), site.transport.stager(),
                                                   site.settings.chunk_bytes);
  }
  return std::make_unique<AllReduceSync>(site.transport, std::move(setup), std::move(all_reduce));
}

Stream stream_of(Channel channel) {
  if (channel == Channel::slices) return Stream::slices;
  if (channel == Channel::tied) return Stream::tied;
  return channel == Channel::experts ? Stream::experts : Stream::communication;
}

std::unique_ptr<GradientSync> make_nccl(const BackendSite& site, SyncSetup setup) {
  Transport& transport = site.transport;
  const Stream stream = stream_of(setup.channel);
  const Collective collective = site.settings.collective;
  if (setup.zero == 0 && collective == Collective::all_reduce) {
    auto all_reduce = make_nccl_all_reduce(transport, setup.workers, stream);
    return std::make_unique<AllReduceSync>(transport, std::move(setup), std::move(all_reduce));
  }
  auto [scatter, gather] = make_nccl_halves(transport, setup.workers, stream);
  if (setup.zero > 0)
    return std::make_unique<ShardedSync>(transport, std::move(setup), std::move(scatter),
                                         std::move(gather));
  return std::make_unique<AllReduceSync>(
      transport, std::move(setup),
      std::move(collective == Collective::all_gather ? gather : scatter));
}

// A wrong sum can train, and the modelled device checks none. So the first worker proves a user's
// algorithm before it runs.
Backend proved_first(const OwnBackend& own) {
  Backend backend = scheduled(own.name, own.description, own.all_reduce);
  backend.is_own = true;
  backend.make = [&own, make = backend.make](const BackendSite& site, SyncSetup setup) {
    const int ranks = setup.workers.size();
    if (site.transport.rank() == setup.workers[0] && ranks <= kMostVerifiedRanks) {
      Recipe recipe = recipe_at(site, setup, own.all_reduce);
      recipe.collective = Collective::all_reduce;
      recipe.group = Group::of_first(ranks);
      const std::string fault = find_fault(compile(recipe, {0, ranks}), recipe.collective);
      if (!fault.empty()) fail("{} on {} ranks: {}", own.name, ranks, fault);
    }
    return make(site, std::move(setup));
  };
  return backend;
}

}  // namespace

// Declares the function of that name, so that an algorithm needs no header.
#define ALGORITHM(name, description)            \
  [] {                                          \
    void name(Schedule&);                       \
    return scheduled(#name, description, name); \
  }()

namespace algorithms {

// Where `auto` finds a tie, it takes the earlier.
Backends all() {
  return {
      ALGORITHM(ring, "ring all-reduce: the fewest bytes, in 2(n-1) hops"),
      ALGORITHM(rings, "parallel rings, one for each port of a node"),
      ALGORITHM(tree, "pipelined double binary tree: 2 log n hops"),
      ALGORITHM(binomial, "binomial reduce and broadcast: the fewest messages"),
      ALGORITHM(doubling, "recursive doubling: the fewest hops, log n"),
      ALGORITHM(halving, "recursive halving, then doubling: the fewest bytes, in 2 log n hops"),
      ALGORITHM(direct, "each chunk straight to its owner and back"),
      ALGORITHM(hierarchical, "rings inside the nodes, and rings across them"),
  };
}

}  // namespace algorithms

Backends standard_backends() {
  using enum Backend::Kind;
  Backends backends{
      {"ps", "sharded parameter server, with the optimiser on the servers", make_ps, servers}};
  for (Backend& backend : algorithms::all()) backends.push_back(std::move(backend));
  backends.insert(backends.end(),
                  {{"auto", "the best of these algorithms for each size, on this network",
                    make_auto, choice_of_schedules},
                   {"mpi", "the MPI library's own all-reduce, as the baseline", make_mpi},
                   {"nccl", "NCCL's own collectives, as the baseline on GPUs", make_nccl, library,
                    nullptr, true}});
  for (Backend& backend : backends) backend.mixes_precision = true;
  for (const OwnBackend* own : own_backends()) {
    if (own->all_reduce != nullptr) backends.push_back(proved_first(*own));
  }
  return backends;
}

Algorithm algorithm_named(std::string_view name) {
  const Backends all = algorithms::all();
  return std::ranges::find(all, name, &Backend::name)->algorithm;
}

ActivationLinks::MakeSum tensor_sums(Transport& transport, PlanCache& plans,
                                     const SyncSettings& settings, bool scales_chunks) {
  return [&transport, &plans, settings, scales_chunks](const Group& group, int64_t count,
                                                       Range slots) {
    constexpr int64_t kChunksAMember = 2;
    const int64_t scaled = ceil_div(count, kChunksAMember * group.size()) * kFloatBytes;
    const Venue venue{transport, plans, std::max(settings.chunk_bytes, scales_chunks ? scaled : 0),
                      Channel::activations, slots};
    return std::make_unique<Executor>(
        venue, Recipe{algorithm_named("ring"), Collective::all_reduce, group,
                      Seating(group, transport.nodes(), settings.node_ports)});
  };
}

ActivationLinks::MakeSum nccl_sums(Transport& transport) {
  return [&transport](const Group& group, int64_t /*count*/, Range /*slots*/) {
    return make_nccl_all_reduce(transport, group, Stream::compute);
  };
}

Backend scheduled(std::string name, std::string description, Algorithm algorithm) {
  const auto make = [algorithm, name](const BackendSite& site, SyncSetup setup) {
    // A recipe grows with the ranks. So one rank checks it, and none keeps it through a wait, in
    // which simulated ranks would all hold theirs at once.
    if (site.transport.rank() == setup.workers[0]) {
      if (const Recipe recipe = recipe_at(site, setup, algorithm); !recipe.is_sound()) {
        refuse("--sync {} has no {} in it on {} workers; use ring, direct or auto", name,
               name_of(recipe.collective), setup.workers.size());
      }
    }
    const auto make_executor = [&, setup](const Venue& venue, Collective collective) {
      Recipe recipe = recipe_at(site, setup, algorithm);
      recipe.collective = collective;
      return std::make_unique<Executor>(venue, recipe);
    };
    return make_collective_sync(site, std::move(setup), make_executor);
  };
  return {.name = std::move(name),
          .description = std::move(description),
          .make = make,
          .kind = Backend::Kind::schedule,
          .algorithm = algorithm,
          .mixes_precision = true};
}

}  // namespace synclab
