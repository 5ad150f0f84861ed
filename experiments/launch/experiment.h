// Something that a launcher runs on every rank. Making one reads and checks its options, so bad
// input is refused before any work starts.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "experiments/cli/options.h"
#include "experiments/launch/progress_line.h"
#include "record/recorder.h"
#include "runtime/backends.h"
#include "runtime/exchanges.h"

namespace synclab {

class RankHardware;

// What a launcher gives each rank.
struct Rank {
  Transport& transport;
  Recorder& recorder;
  ProgressLine& progress;
  MpiWorld* mpi;  // null where the ranks are not MPI processes
  PlanCache& plans;
  const Topology* network;     // described, or measured at the start; null if neither
  bool scales_chunks = false;  // lets chunks grow with a buffer, which bounds the messages
  const RankHardware* hardware = nullptr;  // null in a simulation
};

struct SyncOptions;

class Experiment : public Interface {
 public:
  virtual const SyncOptions& sync() const = 0;
  virtual std::span<const ExchangeKind> exchanges() const { return {}; }

  // The launcher calls this before it asks for memory or runs anything. `nodes` is by rank.
  virtual void lay_out(const std::vector<int>& /*nodes*/) {}

  // And this, if the workers have GPUs or devices that stand for them.
  virtual void assume_gpus() {}

  // And this, if they are simulated on a described network.
  virtual void simulate_on(const Topology& /*topology*/) {}

  // False for a model that is known only by its sizes and costs.
  virtual bool has_arithmetic() const { return true; }
  void require_arithmetic() const {
    if (!has_arithmetic())
      refuse("this model has only costs, and no arithmetic; use --device modelled");
  }

  // Roughly what this rank will allocate, and the options that would lower it.
  virtual int64_t memory_bytes(int rank) const = 0;
  virtual std::string memory_advice() const = 0;

  // Options with which the same job would fit, as a user would write them; or nothing.
  using Fits = std::function<bool(const Experiment&)>;
  virtual std::vector<std::string> ways_to_fit(const Fits& /*fits*/) const { return {}; }

  // Roughly, in messages, what reused times would spare the simulation of one step.
  virtual double repeated_work() const { return 0; }
  static constexpr double kLargeWork = 2e6;  // takes about ten seconds

  // Roughly, the memory that simulating it takes, apart from any arithmetic.
  virtual int64_t simulation_bytes() const { return 0; }

  // Roughly, in messages, all that simulating one step or iteration takes.
  virtual double simulation_work() const { return 0; }

  // What the options alone do not say, for /environment. All ranks must have the same.
  virtual Attributes facts() const { return {}; }

  // Things that the user should know before the run starts.
  virtual std::vector<std::string> warnings() const = 0;

  // If all ranks find that an earlier run has done the work, one calls tidy_up(), and nothing runs.
  virtual bool is_finished(int /*rank*/, int /*ranks*/) const { return false; }
  virtual void tidy_up() const {}

  virtual void run(const Rank& rank) const = 0;
};

std::unique_ptr<Experiment> make_training(Options& options, const Backends& backends, int ranks);
std::unique_ptr<Experiment> make_bench(Options& options, const Backends& backends, int ranks);
std::unique_ptr<Experiment> make_exchange_bench(Options& options, int ranks);

// The one that the options' command names.
inline std::unique_ptr<Experiment> make_experiment(Options& options, const Backends& backends,
                                                   int ranks) {
  if (options.command() == "exchange") return make_exchange_bench(options, ranks);
  return (options.command() == "train" ? make_training : make_bench)(options, backends, ranks);
}

}  // namespace synclab
