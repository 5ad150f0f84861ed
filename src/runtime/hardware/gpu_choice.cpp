#include "runtime/hardware/gpu_choice.h"

#include <map>

#include "core/error.h"

namespace synclab {
namespace {

// Empty if every worker has a GPU.
std::string why_not_all(const std::vector<std::string>& reasons, const Group& workers) {
  for (const int worker : workers.ranks()) {
    if (reasons[worker].empty()) continue;
    return reasons.size() == 1 ? reasons[0]
                               : fmt::format("on rank {}, {}", worker, reasons[worker]);
  }
  return "";
}

void refuse_shared_gpus(const std::vector<int>& hosts, const std::vector<std::string>& uuids,
                        const Group& workers) {
  std::map<std::pair<int, std::string>, int> users;
  for (const int worker : workers.ranks()) {
    const auto [first, alone] = users.emplace(std::pair(hosts[worker], uuids[worker]), worker);
    if (alone) continue;
    refuse(
        "nccl needs a GPU for each rank, but ranks {} and {} share one; start fewer ranks a "
        "host",
        first->second, worker);
  }
}

}  // namespace

GpuChoice choose_gpu(Context& context, const GpuSurvey& survey, const Group& workers,
                     const GpuWishes& wishes) {
  const int me = context.rank();
  const auto reasons = context.all_gather(survey.why_none, "choosing GPUs");
  GpuChoice choice{.why_not = wishes.wants_gpus() ? why_not_all(reasons, workers) : ""};
  choice.job_uses_gpus = wishes.wants_gpus() && choice.why_not.empty();
  if (!choice.job_uses_gpus) {
    const std::string why = choice.why_not.empty() ? "use --device cuda" : choice.why_not;
    if (wishes.device == "cuda") refuse("--device cuda needs a GPU: {}", why);
    if (wishes.one_rank_a_gpu) refuse("nccl needs GPUs: {}", why);
    if (wishes.precision == Precision::tf32) refuse("--precision tf32 needs a GPU: {}", why);
    choice.uuids.resize(context.size());
    return choice;
  }

  const auto uses_gpu = [&](int rank) {
    return workers.contains(rank) || (!wishes.servers_on_cpu && reasons[rank].empty());
  };
  const auto turn = [&](int rank) { return std::pair(!workers.contains(rank), rank); };
  for (int rank = 0; rank < context.size(); ++rank) {
    const bool same_host = context.hosts()[rank] == context.hosts()[me];
    if (same_host && uses_gpu(rank) && turn(rank) < turn(me)) ++choice.place_on_host;
  }
  std::string uuid;
  if (uses_gpu(me)) {
    const auto gpus = static_cast<int>(survey.gpus.size());
    if (wishes.index >= gpus)
      refuse("rank {} wants GPU {}, but sees only {}", me, wishes.index, gpus);
    choice.index = wishes.index >= 0 ? wishes.index : choice.place_on_host % gpus;
    const Gpu& gpu = survey.gpus[choice.index];
    uuid = gpu.uuid;
    if (wishes.precision != Precision::fp32 && gpu.capability < 80 && workers.contains(me)) {
      refuse("a --precision below fp32 needs sm_80 or later, but rank {}'s {} is sm_{}; use fp32",
             me, gpu.name, gpu.capability);
    }
  }
  choice.uuids = context.all_gather(uuid, "choosing GPUs");
  if (wishes.one_rank_a_gpu) refuse_shared_gpus(context.hosts(), choice.uuids, workers);
  return choice;
}

}  // namespace synclab
