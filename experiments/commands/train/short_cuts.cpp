// Where the short cuts of a large simulation keep within 3% of the full one.
#include "experiments/commands/train/training.h"

#include <algorithm>

namespace synclab {
namespace {

// The most time that a byte from each rank takes on one link.
double slowest_s_per_byte(const Topology& topology) {
  double most = 0;
  for (const Link& link : topology.links()) most = std::max(most, link.ranks / link.bytes_per_s);
  return most;
}

// Whether the sums of tensor parallelism share no link with the gradients.
bool has_own_links(const DeviceMesh& mesh, const Network& network) {
  return mesh.tp_size == 1 ||
         (mesh.tp_size == network.ranks_per_node && network.inside_bytes_per_s > 0);
}

bool ranks_are_alike(const Network& network, const SyncOptions& sync) {
  return network.overrides.empty() && sync.lateness.delay_s.empty() &&
         sync.lateness.mean_jitter_s == 0;
}

// A layer has four all-reduces of its activations, and each sends them twice.
double tensor_sums_s(const ModelChoice& model, const TrainOptions& train, const Network& network) {
  const TransformerConfig& config = model.transformer();
  const int64_t bytes =
      train.batch.tokens() * config.hidden * element_bytes(model.model->precision());
  return 8.0 * static_cast<double>(bytes * config.layers) /
         (model.mesh.dp_size() * model.mesh.pp_size) / network.inside_bytes_per_s;
}

}  // namespace

// A block's time holds for the later ones if its messages contend with nothing else. Buckets are
// cut more coarsely too, so their traffic must be a small part of the step. So must the blocks'
// own, since the verdict does not see the messages that are left out.
bool reuse_is_safe(const ModelChoice& model, const ParameterGroups& parameter_groups,
                   const TrainOptions& train, const SyncOptions& sync, const Topology& topology) {
  constexpr double kSmallPart = 0.1;
  const DeviceMesh& mesh = model.mesh;
  const Network& network = topology.network();
  if (model.experts || sync.chosen[0].has_servers() || !has_own_links(mesh, network)) return false;
  if (topology.sites() > 1) return false;  // there a bucket costs more than its bytes

  const double bytes = static_cast<double>(model.model->layout().count() * kFloatBytes) /
                       (mesh.tp_size * mesh.pp_size);
  const int zero = parameter_groups.groups()[0].zero;
  const int64_t passes = zero < 2 ? 2 : zero * train.micro_batches;
  const double traffic_s = static_cast<double>(passes) * bytes * slowest_s_per_byte(topology);

  const DeviceSpeed& device = network.device;
  const double speedup = model.model->precision() == ElementType::bf16 ? device.bf16_speedup : 1;
  const double compute_s = model.model->flops_per_sample(train.batch.length) *
                           static_cast<double>(train.batch.sequences) /
                           (mesh.workers.size() * device.flops_per_s * speedup);
  return traffic_s < kSmallPart * compute_s &&
         (mesh.tp_size == 1 || tensor_sums_s(model, train, network) < 2 * kSmallPart * compute_s);
}

void require_like_groups(const ModelChoice& model, const TrainOptions& train,
                         const SyncOptions& sync, const Topology& topology) {
  const auto require = [](bool holds, const char* what) {
    if (!holds) refuse("--reuse-times groups needs {}; change that, or leave it out", what);
  };
  require(model.experts != nullptr, "a model with experts");
  const moe::Setup& setup = model.experts->setup;
  const Network& network = topology.network();
  const DeviceMesh& mesh = model.mesh;
  require(train.batch.length % setup.config.experts == 0,
          "a --seq that is a multiple of the number of experts");
  require(train.shares.empty() && train.batch.sequences % mesh.dp_size() == 0,
          "the same batch on every replica");
  require(!sync.has_islands && train.local_steps == 1 && sync.settings.ps.is_synchronous() &&
              mesh.workers.size() == topology.ranks(),
          "workers that keep in step, and no dedicated servers");
  require(ranks_are_alike(network, sync), "ranks that are alike, with no --delay or --jitter");

  // Tokens of two groups must share no link.
  const int ranks = setup.ep_size() * mesh.tp_size;
  require(ranks % network.ranks_per_node == 0 && network.nodes_per_rack == 0,
          "expert-parallel groups of whole nodes, on a network without racks");
  for (int first = 0; first < topology.ranks(); first += ranks) {
    require(topology.site_of(first) == topology.site_of(first + ranks - 1),
            "each expert-parallel group in one site");
  }
}

// A coarse flow waits for its last rank, and takes only the share of one message beside others. So
// ranks must be alike, and their gradients must have the links to themselves. TCP's costs would
// depend on each message's size, and sites, rails and ECMP make some pairs slower than others.
// Where a backend has phases, it is known only roughly how a pipeline of them fills and drains:
// there the buckets must be many, and neither huge nor tiny.
bool coarse_is_safe(const ModelChoice& model, const ParameterGroups& parameter_groups,
                    const SyncOptions& sync, const Topology& topology) {
  const Network& network = topology.network();
  const DeviceMesh& mesh = model.mesh;
  const Backend& backend = sync.in_step(sync.chosen[0]);
  if (!ranks_are_alike(network, sync) || model.experts || mesh.pp_size > 1 ||
      !has_own_links(mesh, network) || network.host_bytes_per_s > 0 ||
      network.stream_bytes_per_s > 0)
    return false;
  const auto crosses_sites = [&](const Group& island) {
    return topology.site_of(island[0]) != topology.site_of(island.ranks().back());
  };
  if (std::ranges::any_of(mesh.by_island(mesh.workers), crosses_sites) || network.hashes_paths() ||
      network.rail_optimised)
    return false;
  if (backend.name == "ring" || backend.name == "tree" || backend.name == "binomial") return true;

  // The others have phases that overlap less than a flow would have them, or wait for windows.
  const bool sums_in_nodes = backend.has_servers() && sync.settings.ps.node_reduce &&
                             network.ranks_per_node > mesh.tp_size;
  if (backend.name != "rings" && backend.name != "halving" && !sums_in_nodes) return false;

  const ParameterGroup& largest =
      *std::ranges::max_element(parameter_groups.groups(), {},
                                [](const ParameterGroup& group) { return group.layout.count(); });
  const int64_t all = largest.layout.count();
  const int64_t tiny = all / std::ssize(largest.buckets) / 100;
  return std::ranges::max(largest.buckets, {}, &Range::count).count <= all / 14 &&
         std::ranges::count_if(largest.buckets,
                               [&](Range bucket) { return bucket.count < tiny; }) <= 2;
}

}  // namespace synclab
