#include "runtime/hardware/requirements.h"

#include <algorithm>

#include "core/error.h"
#include "core/text.h"

namespace synclab {
namespace {

void check_rdma(Transport& transport, int peer) {
  const auto lanes = transport.lanes_to(peer);
  const auto is_tcp = [](const std::string& lane) { return lane.starts_with("tcp/"); };
  if (!lanes.empty() && std::ranges::none_of(lanes, is_tcp)) return;
  refuse("--require rdma: rank {} reaches rank {} over {}; see `synclab doctor`", transport.rank(),
         peer, lanes.empty() ? "a path that only --transport ucx can check" : join(lanes, ", "));
}

void check_gpu_path(const Transport& transport, int peer, const Requirements& required) {
  const MemoryPath path = transport.path_to(peer);
  const int me = transport.rank();
  const auto refuse_path = [&](std::string_view option, std::string_view way_out) {
    refuse("{}: the path from rank {} to rank {} would be '{}'; {}", option, me, peer,
           name_of(path), way_out);
  };
  const char* get_cuda = "use --transport ucx with a UCX that was built with CUDA";
  if (required.gpu_path == "direct" && path == MemoryPath::staged)
    refuse_path("--gpu-path direct", get_cuda);
  if (required.gpu_path == "ipc" && transport.device().memory_kind() == MemoryKind::device &&
      transport.nodes()[peer] == transport.nodes()[me] && path != MemoryPath::ipc) {
    refuse_path("--gpu-path ipc", "both need GPUs with peer access, and --mapped on");
  }
  if (!required.gpu_direct || path == MemoryPath::ipc) return;
  if (path != MemoryPath::direct) {
    refuse_path("--require gpu-direct",
                path == MemoryPath::staged ? get_cuda : "every rank needs a GPU");
  }
}

// UCX takes device memory on any lane, and stages it where the lane's card cannot register it.
void check_cards(Transport& transport, int peer, const Requirements& required,
                 const std::optional<std::vector<std::string>>& able) {
  for (const std::string& lane : transport.lanes_to(peer)) {  // "rc_mlx5/mlx5_0:1"
    const std::string card(split(split(lane, '/').back(), ':')[0]);
    const bool is_port = lane.find(':') != std::string::npos;
    if (!is_port || (able ? std::ranges::count(*able, card) > 0 : required.kernel_has_gpu_direct))
      continue;
    refuse(
        "--require gpu-direct: rank {}'s card {} cannot reach GPU memory; load nvidia-peermem, and "
        "check UCX_IB_GPU_DIRECT_RDMA",
        transport.rank(), card);
  }
}

}  // namespace

Requirements parse_requirements(std::string_view list) {
  Requirements required;
  if (list.empty()) return required;
  for (const std::string_view word : split(list, ',')) {
    const std::string name = keyword(word);
    if (name != "rdma" && name != "gpu-direct")
      refuse("expected rdma or gpu-direct, not {}", in_quotes(word));
    (name == "rdma" ? required.rdma : required.gpu_direct) = true;
  }
  return required;
}

void check_requirements(Transport& transport, const Requirements& required) {
  const std::vector<int>& hosts = transport.context().hosts();
  const int me = transport.rank();
  const auto able = required.gpu_direct && transport.device().memory_kind() == MemoryKind::device &&
                            std::ranges::max(hosts) > 0
                        ? transport.devices_for(MemoryKind::device)
                        : std::nullopt;
  for (int peer = 0; peer < transport.size(); ++peer) {
    if (peer == me) continue;
    check_gpu_path(transport, peer, required);
    if (hosts[peer] == hosts[me]) continue;
    // Over TCP, UCX copies device memory through the host itself.
    if (required.rdma || required.gpu_direct) check_rdma(transport, peer);
    if (required.gpu_direct) check_cards(transport, peer, required, able);
  }
}

}  // namespace synclab
