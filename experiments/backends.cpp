#include "experiments/backends.h"

#include <utility>

#include "collectives/chooser.h"
#include "core/error.h"
#include "ps/stale.h"
#include "ps/synchronous.h"
#include "train/all_reduce_sync.h"
#include "transport/nccl/nccl_all_reduce.h"
#include "transport/staged_all_reduce.h"

namespace synclab {
namespace {

Venue venue_at(const BackendSite& site, const SyncSetup& setup) {
  return {site.transport, site.plans, site.settings.chunk_bytes, setup.channel};
}

Recipe recipe_at(const BackendSite& site, const SyncSetup& setup, Algorithm algorithm) {
  return {algorithm, site.settings.collective, setup.workers,
          Seating(setup.workers, site.transport.nodes(), site.settings.node_ports)};
}

std::unique_ptr<GradientSync> make_auto(const BackendSite& site, SyncSetup setup) {
  std::vector<Chooser::Candidate> candidates;
  for (const Backend& other : site.others) {
    if (other.algorithm == nullptr) continue;
    candidates.push_back({other.name, recipe_at(site, setup, other.algorithm)});
  }
  auto chooser = std::make_unique<Chooser>(venue_at(site, setup), candidates, site.network,
                                           setup.buckets, setup.wire.type);
  return std::make_unique<AllReduceSync>(site.transport, std::move(setup), std::move(chooser));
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

std::unique_ptr<GradientSync> make_nccl(const BackendSite& site, SyncSetup setup) {
  auto all_reduce = make_nccl_all_reduce(
      site.transport, setup.workers,
      setup.channel == Channel::experts ? Stream::experts : Stream::communication);
  return std::make_unique<AllReduceSync>(site.transport, std::move(setup), std::move(all_reduce));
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
                   {"nccl", "NCCL's own all-reduce, as the baseline on GPUs", make_nccl, library,
                    nullptr, true}});
  return backends;
}

Algorithm algorithm_named(std::string_view name) {
  const Backends all = algorithms::all();
  return std::ranges::find(all, name, &Backend::name)->algorithm;
}

Backend scheduled(std::string name, std::string description, Algorithm algorithm) {
  const auto make = [algorithm, name](const BackendSite& site, SyncSetup setup) {
    const Recipe recipe = recipe_at(site, setup, algorithm);
    if (!recipe.is_sound()) {
      refuse("--sync {} has no {} in it on {} workers; use ring, halving, direct or auto", name,
             name_of(recipe.collective), setup.workers.size());
    }
    auto executor = std::make_unique<Executor>(venue_at(site, setup), recipe);
    return std::make_unique<AllReduceSync>(site.transport, std::move(setup), std::move(executor));
  };
  return {std::move(name), std::move(description), make, Backend::Kind::schedule, algorithm};
}

}  // namespace synclab
