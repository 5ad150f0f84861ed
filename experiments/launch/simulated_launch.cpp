#include "experiments/launch/launch.h"

#include "core/host.h"
#include "core/units.h"
#include "device/cpu/cpu_device.h"
#include "experiments/launch/run_setup.h"
#include "experiments/launch/stop_signal.h"
#include "experiments/options/hardware_options.h"
#include "experiments/options/sync_options.h"
#include "network/network.h"
#include "sim/modelled_on.h"
#include "sim/simulation.h"

namespace synclab {
namespace {

// A step of many ranks can take minutes. This tells how far rank 0 has come in one.
class SlowStepLine {
 public:
  SlowStepLine(Context& context, const Collector* collector)
      : context_(context), line_(collector) {}

  void tick() {
    constexpr unsigned kTicksALook = 1 << 12;
    constexpr double kSlowS = 5;
    if (++ticks_ % kTicksALook != 0) return;
    if (std::exchange(step_, context_.step()) != context_.step()) since_s_ = monotonic_s();
    if (monotonic_s() - since_s_ < kSlowS || !line_.is_due()) return;
    line_.show(fmt::format("simulating {}, at {} of virtual time",
                           context_.place(context_.activity()), format_time(context_.now_s())));
  }

 private:
  Context& context_;
  ProgressLine line_;
  unsigned ticks_ = 0;
  int64_t step_ = Context::kNoStep;
  double since_s_ = monotonic_s();
};

// Null where nothing is to be computed.
std::shared_ptr<Device> read_arithmetic(Options& options) {
  for (const char* name :
       {"transport", "mapped", "gpu-path", "require", "mpi-call", "server-device"}) {
    if (options.given(name)) refuse("--{} means nothing in a simulation; leave it out", name);
  }
  if (options.takes("precision") && options.choice("precision") == "tf32")
    refuse("--precision tf32 needs a GPU, and a simulation has none; use fp32 or bf16");
  options.resolve("transport", "sim");
  const std::string device = options.choice("device");
  if (device == "cuda")
    refuse("a simulation has no GPU; use --device modelled, or cpu for real arithmetic");
  options.resolve("device", device == "cpu" ? "cpu" : "modelled");
  options.default_to("threads", std::to_string(allowed_cores().size()));
  const auto threads = static_cast<int>(options.integer("threads", 1, 1024));
  return device == "cpu" ? make_cpu_device(threads) : nullptr;
}

void check_experiment(const Experiment& experiment, int ranks, bool computes) {
  for (const Backend& backend : experiment.sync().chosen) {
    if (!backend.is_library() || backend.is_nccl() || backend.is_switch()) continue;
    refuse("--sync {} is a library's own and cannot be simulated; use ring, ps or nccl",
           backend.name);
  }
  for (const ExchangeKind& exchange : experiment.exchanges()) {
    if (!exchange.is_library() || exchange.name == "nccl") continue;
    refuse("--exchange {} is a library's own and cannot be simulated; use direct or nccl",
           exchange.name);
  }
  if (!computes) return;
  experiment.require_arithmetic();
  require_memory(experiment,
                 {fmt::format("{} ranks with real arithmetic", ranks),
                  Group::of_first(ranks).ranks(), available_memory_bytes()},
                 "use --device modelled");
}

void require_room_to_simulate(const Experiment& experiment) {
  const int64_t available = available_memory_bytes();
  if (experiment.simulation_bytes() <= available) return;
  refuse(
      "simulating one step or iteration would take about {} of memory, but {} is available; use "
      "{}fewer ranks",
      format_size(experiment.simulation_bytes()), format_size(available),
      experiment.sync().settings.coarse_flows ? "" : "--coarse-flows on, a larger --chunk or ");
}

bool models_nccl(const Experiment& experiment) {
  return std::ranges::any_of(experiment.sync().chosen, &Backend::is_nccl) ||
         std::ranges::any_of(experiment.exchanges(), &ExchangeKind::is_library);
}

int64_t most_memory_bytes(const Experiment& experiment, int ranks) {
  int64_t most = 0;
  for (int rank = 0; rank < ranks; ++rank) most = std::max(most, experiment.memory_bytes(rank));
  return most;
}

std::vector<std::string> warnings_on(const Experiment& experiment, const Topology& topology,
                                     Options& options) {
  std::vector<std::string> warnings = experiment.warnings();
  if (options.takes("precision") && options.choice("precision") == "bf16" &&
      topology.network().device.bf16_speedup == 1) {
    warnings.emplace_back(
        "this network's devices multiply bf16 no faster than fp32; if they have tensor cores, set "
        "device-bf16-speedup");
  }
  if (options.takes("precision") && options.choice("precision") == "fp32" &&
      to_text(options.resolved().at("optimizer")) != "recorded" &&
      topology.network().device.profile.compute_capability > 0) {
    warnings.emplace_back(
        "this GPU is simulated in fp32; real jobs use --precision bf16 --wire bf16, and are many "
        "times as fast");
  }
  const auto limit = static_cast<int64_t>(topology.network().device_memory_bytes);
  const int64_t most = limit > 0 ? most_memory_bytes(experiment, topology.ranks()) : 0;
  if (most > limit) {
    warnings.push_back(fmt::format("a rank would need {}, and this network's devices have {}; {}",
                                   format_size(most), format_size(limit),
                                   options.command() == "train"
                                       ? "`synclab plan` finds layouts that fit"
                                       : experiment.memory_advice()));
  }
  return warnings;
}

}  // namespace

PreparedSimulation prepare_simulation(Options& options, int ranks, const Backends& backends) {
  PreparedSimulation prepared{read_topology(options, ranks), read_arithmetic(options)};
  read_ranks_per_node(options, prepared.topology);
  // Virtual time is free, and only a deadlock runs into this.
  options.default_to("timeout", "1000000s");
  prepared.timeout_s = options.time("timeout");
  prepared.experiment = read_experiment(options, backends, ranks, prepared.topology, false);
  std::vector<int> nodes(ranks);
  for (int rank = 0; rank < ranks; ++rank) nodes[rank] = prepared.topology->node_of(rank);
  if (prepared.arithmetic == nullptr) prepared.experiment->assume_gpus();
  prepared.experiment->lay_out(nodes);
  prepared.experiment->simulate_on(*prepared.topology);
  check_experiment(*prepared.experiment, ranks, prepared.arithmetic != nullptr);
  return prepared;
}

void run_simulated(Options options, int ranks, const Backends& backends) {
  const PreparedSimulation prepared = prepare_simulation(options, ranks, backends);
  const std::optional<Topology>& topology = prepared.topology;
  const std::shared_ptr<Device>& arithmetic = prepared.arithmetic;
  const Experiment* experiment = prepared.experiment.get();

  if (experiment->is_finished(0, 1)) return recall_finished(*experiment, ResultOptions(options));

  require_room_to_simulate(*experiment);
  const ResultOptions result(options);
  ResultFile file(result, options.command(), "simulated", ranks);
  file.collector().messages().set_paths(*topology);
  file.collector().messages().trust_rates();
  PlanCache plans(PlanCache::For::all_ranks);
  std::optional<SlowStepLine> slow_step;
  const auto run_rank = [&](Context& context, std::unique_ptr<Fabric> fabric) {
    context.set_timeout(prepared.timeout_s);
    ModelledOptions modelled = modelled_speed(topology, context.rank());
    modelled.arithmetic = arithmetic;
    const auto device = make_modelled_on(context, modelled);
    Transport transport(context, *device, std::move(fabric), {.mapped = false});
    Collector* collector = context.rank() == 0 ? &file.collector() : nullptr;
    if (collector != nullptr) {
      Attributes facts = experiment->facts();
      facts.merge(Attributes{{"transport", "sim"},
                             {"memory_path", "messages"},
                             {"device", device->description()},
                             {"network", to_ini(topology->network())}});
      if (models_nccl(*experiment)) facts["nccl"] = "a model of NCCL 2.30";
      if (experiment->sync().settings.coarse_flows)
        collector->set("/", {{"coarse_flows", int64_t{1}}});
      if (options.command() != "train" && device->memory_bytes() > 0) {
        collector->set("/", {{"device_memory_bytes", device->memory_bytes()},
                             {"memory_bytes", most_memory_bytes(*experiment, ranks)}});
      }
      slow_step.emplace(context, collector);
      const std::vector<std::string> notes = warnings_on(*experiment, *topology, options);
      file.open(options.resolved(), facts);
      print_notes(notes);
    }
    run_recorded(*experiment,
                 {transport, collector, plans, &*topology, nullptr, !options.given("chunk")});
    transport.close();
    if (collector != nullptr) slow_step.reset();
  };

  catch_stop_signals();
  try {
    simulate({.ranks = ranks,
              .topology = &*topology,
              .payload = arithmetic != nullptr,
              .check_alive =
                  [&] {
                    if (stop_signal().load(std::memory_order_relaxed) != 0)
                      throw Error(Fault::interrupted, "interrupted");
                    if (slow_step) slow_step->tick();
                  },
              .announce =
                  [&](CarriedPattern flow) {
                    return file.collector().messages().expect(std::move(flow));
                  }},
             run_rank);
    file.close();
  } catch (const std::exception& exception) {
    slow_step.reset();
    salvage(file, as_error(exception), result.json);
    throw;
  }
  report(file, result.json);
}

}  // namespace synclab
