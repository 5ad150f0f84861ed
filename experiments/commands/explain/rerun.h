// A recorded run as a simulation, to which options can be added.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "experiments/cli/options.h"
#include "experiments/launch/launch.h"
#include "experiments/launch/simulator.h"

namespace synclab::explain {

// What can be told of a simulation without running it.
struct Preview {
  Facts config;  // its options, resolved
  Group workers;
  bool fits = true;
  double work = 0;  // of a step, roughly in messages
  int64_t simulation_bytes = 0;
};

class Rerun {
 public:
  // `asked` are the options of `explain`, which may name another network. Refuses a run that cannot
  // be simulated, such as one whose model's file is gone.
  Rerun(const Summary& run, Options& asked, const Backends& backends);

  // Simulates the run as it is. For a real run, this also fits the device's speed.
  void simulate_as_it_is();

  const Summary& recorded() const { return run_; }
  bool is_simulated() const { return run_.root.text("kind") == "simulated"; }
  bool trains() const { return run_.train.has_value(); }
  const Topology& topology() const { return *topology_; }
  const Preview& as_it_is() const { return as_it_is_; }
  bool was_given(const std::string& option) const { return given_.contains(option); }

  // What a --set must begin with: one on the command line hides that of a --config file.
  const std::string& settings_to_keep() const { return settings_to_keep_; }

  double step_s() const { return step_s_; }
  const std::vector<std::string>& assumptions() const { return assumptions_; }

  // Nothing if the run would be refused with these options.
  std::optional<Preview> preview(const Words& more) const;

  // Steps or iterations: those of the run, and the fewer that give the same time.
  int64_t own_length() const { return own_length_; }
  int64_t short_length() const { return short_length_; }

  // The time of a step with each list of options added; NaN where the simulation failed.
  std::vector<double> simulate(const std::vector<Words>& changes, int64_t length,
                               int64_t bytes_each);

 private:
  void read_given();
  void stand_in();
  void choose_network(Options& asked);
  void recover_given();
  int64_t fewest_steps() const;
  void fit_device();

  Words words(const Words& more, int64_t length) const;
  Preview prepare(const Words& more) const;
  Summary simulate_once();

  const Summary& run_;
  const Backends& backends_;
  std::string command_;
  int ranks_;
  Simulator simulator_;

  Attributes given_;
  std::string settings_to_keep_;
  Words network_;
  std::optional<Topology> topology_;
  bool fits_device_ = false;
  std::vector<std::string> assumptions_;

  Preview as_it_is_;
  int64_t own_length_ = 1;
  int64_t short_length_ = 1;
  double step_s_ = kUnknown;
};

// A simulation of so much work takes about a second.
inline constexpr double kWorkASecond = 1.5e5;

}  // namespace synclab::explain
