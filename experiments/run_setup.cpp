#include "experiments/run_setup.h"

#include "core/units.h"
#include "experiments/network_options.h"

namespace synclab {

std::unique_ptr<Experiment> read_experiment(Options& options, const Backends& backends, int ranks,
                                            const std::optional<Topology>& topology, bool on_gpus) {
  set_default_chunk(options, topology, on_gpus);
  return make_experiment(options, backends, ranks);
}

void require_memory(const Experiment& experiment, const MemoryPool& pool,
                    const std::string& advice) {
  int64_t needed = 0;
  for (const int rank : pool.ranks) needed += experiment.memory_bytes(rank);
  if (needed <= pool.available_bytes) return;
  refuse("{} need about {} of memory, but {} is available; {}", pool.who, format_size(needed),
         format_size(pool.available_bytes), advice.empty() ? experiment.memory_advice() : advice);
}

void run_recorded(const Experiment& experiment, const RunSite& site) {
  Recorder recorder(site.transport, site.collector, site.describe_rank);
  ProgressLine progress(site.collector);
  experiment.run(
      {site.transport, recorder, progress, site.mpi, site.plans, site.network, site.scales_chunks});
  site.transport.context().enter("the end of the run");
  recorder.finish();
}

}  // namespace synclab
