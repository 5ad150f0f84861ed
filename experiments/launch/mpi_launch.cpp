#include "experiments/launch/launch.h"

#include <algorithm>
#include <cstdlib>
#include <optional>

#include "comm/nccl/nccl_collectives.h"
#include "experiments/commands/calibrate/calibration.h"
#include "experiments/commands/commands.h"
#include "experiments/launch/run_setup.h"
#include "experiments/launch/shape/shape.h"
#include "experiments/launch/stop_signal.h"
#include "experiments/options/hardware_options.h"
#include "experiments/options/sync_options.h"
#include "runtime/job_runtime.h"

namespace synclab {
namespace {

constexpr double kLastWordsS = 10;  // for the others to report a rank that is late for MPI_Finalize

std::string kind() { return is_shaped() ? "shaped" : "measured"; }

double start_up_timeout_s(const std::string& command, const std::vector<std::string>& arguments) {
  try {
    return JobRuntime::start_up_timeout_s(Options(command, arguments).time("timeout"));
  } catch (const Error&) {
    return Context::kDefaultTimeoutS;  // the ranks will say what is wrong, once
  }
}

class RankProgram {
 public:
  explicit RankProgram(MpiWorld& world) : world_(world) {}

  void read_options(const std::string& command, const std::vector<std::string>& arguments) {
    world_.survey();
    catch_stop_signals();  // only now can the ranks agree on who says so, and nothing is lost yet
    Options& options = options_.emplace(command, arguments);
    require_agreement(world_, {{"the command", command}});
    runtime_.emplace(world_, read_hardware_settings(options, world_.size(), world_.cores()));
    hardware_ = &runtime_->hardware;
  }

  void run(const Backends& backends) {
    const std::string& command = options_->command();
    if (command == "doctor") {
      start_all_ranks();
      run_doctor(world_, *hardware_, options_->flag("json"));
    } else if (command == "calibrate") {
      const Calibration calibration(*options_);
      start_all_ranks();
      calibration.fit_to_ranks(hardware_->transport(), hardware_->gpu(), kind());
    } else {
      if (!prepare_experiment(backends)) return;
      run_experiment();
    }
    hardware_->transport().close();
  }

  void report() {
    if (runtime_->file) synclab::report(*runtime_->file, json_);
  }

  void abandon() {
    if (runtime_) hardware_->abandon();
  }

  void salvage(const Error& error) {
    if (runtime_ && runtime_->file) synclab::salvage(*runtime_->file, error, json_);
  }

 private:
  void start_all_ranks() {
    require_same_setup(world_, *options_, {});
    hardware_->assign_devices(Group::of_first(world_.size()), false);
    hardware_->start(hardware_->timeout_s());
  }

  // Checks everything. No work starts until all ranks are through it. False if there is none to do.
  bool prepare_experiment(const Backends& backends) {
    Options& options = *options_;
    experiment_ = read_experiment(options, backends, world_.size(), hardware_->topology(),
                                  hardware_->may_use_gpus());
    const SyncOptions& sync = experiment_->sync();
    const ResultOptions result(options);
    Attributes facts = experiment_->facts();
    require_same_setup(world_, options, facts);
    const int finished = experiment_->is_finished(world_.rank(), world_.size()) ? 1 : 0;
    if (std::ranges::min(gather_values(world_, finished, "start-up")) == 1) {
      if (world_.rank() == 0) recall_finished(*experiment_, result);
      return false;
    }

    if (!experiment_->has_arithmetic()) hardware_->prefer_modelled();
    if (!hardware_->is_modelled()) experiment_->require_arithmetic();
    const auto exchanges = experiment_->exchanges();
    const bool uses_nccl =
        sync.one_rank_a_gpu() || std::ranges::any_of(exchanges, &ExchangeKind::one_rank_a_gpu);
    hardware_->assign_devices(sync.settings.workers, uses_nccl);
    options.resolve("device", hardware_->device_kind());
    if (hardware_->choice().job_uses_gpus || hardware_->is_modelled()) experiment_->assume_gpus();
    experiment_->lay_out(hardware_->nodes());
    require_memory(*experiment_, hardware_->memory_pool());
    if (uses_nccl && hardware_->gpu() != nullptr) facts["nccl"] = nccl_version();
    if (world_.rank() == 0)
      runtime_->file.emplace(result, options.command(), kind(), world_.size());
    json_ = result.json;

    if (std::ranges::all_of(sync.chosen, &Backend::is_library) &&
        std::ranges::all_of(exchanges, &ExchangeKind::is_library) &&
        (sync.chosen.size() == 1 || exchanges.size() == 1)) {
      const bool staged = hardware_->choice().job_uses_gpus && !uses_nccl;
      facts["memory_path"] = staged ? "staged" : "the library's own";
    }
    runtime_->start(options.resolved(), facts, is_shaped());
    if (world_.rank() == 0) print_notes(notes());
    return true;
  }

  std::vector<std::string> notes() const {
    std::vector<std::string> notes = experiment_->warnings();
    std::ranges::copy(hardware_->warnings(), std::back_inserter(notes));
    if (const std::string& why = hardware_->choice().why_not; !why.empty()) {
      notes.push_back("running on the CPU: " + why.substr(0, why.find(';')));
    }
    return notes;
  }

  void run_experiment() {
    run_recorded(*experiment_,
                 {.transport = hardware_->transport(),
                  .collector = runtime_->collector(),
                  .plans = runtime_->plans,
                  .network = runtime_->network(),
                  .mpi = &world_,
                  .describe_rank = [this](RankRecord& record) { describe_rank(record); },
                  .hardware = hardware_});
    if (runtime_->file) runtime_->file->close();
  }

  void describe_rank(RankRecord& record) {
    runtime_->describe_rank(record);
    const std::vector<int>& nodes = hardware_->transport().nodes();
    if (!is_shaped() || (record.rank > 0 && nodes[record.rank - 1] == record.node)) return;
    const KernelCounts counts = read_kernel_counts(nodes[record.rank]);
    record.drops = counts.drops + counts.uplink_drops;
    record.retransmissions = counts.retransmissions;
  }

  MpiWorld& world_;
  std::optional<Options> options_;
  bool json_ = false;
  std::unique_ptr<Experiment> experiment_;
  std::optional<JobRuntime> runtime_;
  RankHardware* hardware_ = nullptr;  // the runtime's
};

}  // namespace

void run_under_mpi(const std::string& command, const std::vector<std::string>& arguments,
                   const Backends& backends) {
  // Before any thread starts. Only training has several of NCCL's communicators under way at once.
  if (command == "train") ::setenv("NCCL_LAUNCH_ORDER_IMPLICIT", "1", 0);
  MpiWorld world(stop_signal(), start_up_timeout_s(command, arguments));
  RankProgram job(world);
  if (world.rank() == 0) world.on_failure([&](const Error& error) { job.salvage(error); });
  try {
    job.read_options(command, arguments);
    job.run(backends);
    // A launcher would wait for ever for a rank that is stopped once nobody else waits for it. So
    // each sets a time to its own life, and none leaves before all have.
    if (world.size() > 1) kill_process_after(world.timeout_s() + kLastWordsS);
    world.all_gather("", "leaving the job");
    release_stop_signals();
    world.check_alive();
    world.finalize();
  } catch (const std::exception& exception) {
    job.abandon();
    world.exit_with(as_error(exception));
  }
  job.report();
}

}  // namespace synclab
