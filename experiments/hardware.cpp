#include "experiments/hardware.h"

#include <algorithm>

#include "core/host.h"
#include "core/units.h"
#include "device/cpu/cpu_device.h"
#include "device/nearest_port.h"
#include "experiments/network_options.h"
#include "transport/modelled_on.h"
#include "transport/mpi/launch.h"
#include "transport/mpi/mpi_fabric.h"
#include "transport/ucx/ucx_fabric.h"

namespace synclab {
namespace {

Precision read_precision(Options& options) {
  if (!options.takes("precision")) return Precision::fp32;
  const std::string name = options.choice("precision");
  if (name == "fp32") return Precision::fp32;
  return name == "tf32" ? Precision::tf32 : Precision::bf16;
}

}  // namespace

HardwareOptions::HardwareOptions(Options& options, int ranks, int cores)
    : topology(read_topology(options, ranks)),
      wishes{.device = options.choice("device"),
             .servers_on_cpu =
                 options.takes("server-device") && options.choice("server-device") == "cpu",
             .precision = read_precision(options)},
      ucx(options.choice("transport") == "ucx"),
      required(options.read("require", parse_requirements)),
      timeout_s(options.time("timeout")) {
  if (timeout_s <= 0) refuse("--timeout: every wait has a deadline; give a time above zero");
  options.default_to("threads", std::to_string(cores));
  threads = static_cast<int>(options.integer("threads", 1, 1024));
  required.gpu_path = options.choice("gpu-path");
  required.kernel_has_gpu_direct = has_gpu_direct_rdma();
  transport.mapped = options.flag("mapped");
  transport.always_stage = required.gpu_path == "staged";
  transport.ranks_per_node = read_ranks_per_node(options, topology);
}

Hardware::Hardware(MpiWorld& world, Options& options)
    : world_(world), asked_(options, world.size(), world.cores()) {
  if (asked_.wishes.wants_gpus()) survey_ = find_gpus();
  any_gpu_ = std::ranges::max(gather_values(world, survey_.gpus.size(), "looking for GPUs")) > 0;
}

void Hardware::assign_devices(Options& options, const Group& workers, bool one_rank_a_gpu) {
  asked_.wishes.one_rank_a_gpu = one_rank_a_gpu;
  choice_ = choose_gpu(world_, survey_, workers, asked_.wishes);
  options.resolve("device", choice_.job_uses_gpus ? "cuda" : "cpu");
  if (is_modelled()) {
    options.resolve("device", "modelled");
    asked_.transport.mapped = false;  // without arithmetic, that path would move no byte
  }
  if (!choice_.job_uses_gpus &&
      (asked_.required.gpu_direct || asked_.required.gpu_path != "auto")) {
    refuse("--gpu-path and --require gpu-direct need GPUs: {}",
           choice_.why_not.empty() ? "use --device cuda" : choice_.why_not);
  }
  if (asked_.required.gpu_path == "direct" || asked_.required.gpu_path == "staged")
    asked_.transport.mapped = false;
  if (gpu() != nullptr && asked_.ucx && environment_variable("UCX_NET_DEVICES").empty() &&
      allows_rdma(environment_variable("UCX_TLS"))) {
    port_ = nearest_port(gpu()->pci_address, choice_.place_on_host);
  }
}

MemoryPool Hardware::memory_pool() const {
  const int me = world_.rank();
  MemoryPool pool{"the ranks on " + host_name(), {}, available_memory_bytes()};
  if (gpu() != nullptr) {
    pool = {fmt::format("the ranks on GPU {} of {}", choice_.index, host_name()),
            {},
            gpu()->memory_bytes};
  }
  for (int rank = 0; rank < world_.size(); ++rank) {
    if (world_.hosts()[rank] == world_.hosts()[me] && choice_.uuids[rank] == choice_.uuids[me])
      pool.ranks.push_back(rank);
  }
  return pool;
}

// The device comes first: UCX finds a GPU by the CUDA context that is current.
void Hardware::start(double timeout_s) {
  if (is_modelled()) {
    ModelledOptions modelled = modelled_speed(asked_.topology, world_.rank());
    modelled.has_memory = true;
    device_ = make_modelled_on(world_, modelled);
  } else if (gpu() != nullptr) {
    const auto guard = [&world = world_](const std::function<void()>& call) {
      world.guarded("a CUDA call", [&] {
        call();
        return 0;
      });
    };
    device_ =
        make_cuda_device({choice_.index, asked_.wishes.precision, timeout_s, monotonic_s, guard});
  } else {
    device_ = make_cpu_device(asked_.threads);
  }
  transport_.emplace(world_, *device_,
                     asked_.ucx ? make_ucx_fabric(world_, {choice_.job_uses_gpus, port_})
                                : make_mpi_fabric(world_),
                     asked_.transport);
  check_requirements(*transport_, asked_.required);
}

std::vector<std::string> Hardware::warnings() const {
  const std::vector<int>& nodes = transport_->nodes();
  const int me = world_.rank();
  for (int peer = 0; asked_.transport.mapped && gpu() != nullptr && peer < world_.size(); ++peer) {
    if (peer == me || nodes[peer] != nodes[me] || choice_.uuids[peer].empty() ||
        transport_->maps(peer))
      continue;
    return {
        fmt::format("rank {} cannot map the GPU of rank {} on its node, so our backends lose "
                    "NVLink; let each rank see all of the node's GPUs (not --gpus-per-task=1)",
                    me, peer)};
  }
  return {};
}

Attributes Hardware::describe() {
  Attributes facts = transport_->describe();
  // That of the first rank with a GPU, if any has one: rank 0 may be a server without.
  const auto devices = world_.all_gather(device_->description(), "start-up");
  const auto versions = world_.all_gather(survey_.versions, "start-up");
  const auto first =
      std::ranges::find_if(choice_.uuids, [](const auto& uuid) { return !uuid.empty(); });
  const auto rank = choice_.job_uses_gpus ? first - choice_.uuids.begin() : 0;
  facts["device"] = devices[rank];
  if (choice_.job_uses_gpus) facts["cuda"] = versions[rank];
  return facts;
}

}  // namespace synclab
