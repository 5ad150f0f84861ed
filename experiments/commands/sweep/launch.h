// From a point of a study to the command that runs it. Making a Launch checks all of the point
// that can be checked without its machines.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "experiments/commands/sweep/study.h"
#include "experiments/launch/experiment.h"
#include "experiments/launch/process_pool.h"

namespace synclab::sweep {

class Launch {
 public:
  // `more_arguments` are for mpirun or srun.
  Launch(const Point& point, const Words& more_arguments, const Backends& backends);

  const Point& point() const { return point_; }
  int ranks() const { return ranks_; }

  // None for a measured or shaped run, whose times need the whole machine.
  const std::optional<Needs>& needs() const { return needs_; }

  // Equal for two points whose results would be, however their values are spelled and wherever
  // their input files lie.
  const std::string& identity() const { return identity_; }

  // Refuses where this machine lacks the launcher.
  void require_launcher() const;

  // Unless the study sets the seed, each repeat has its own.
  Words command(int64_t repeat, const std::filesystem::path& out) const;

 private:
  void check(const Backends& backends);
  void identify(Options& options, const Experiment& experiment);
  Words launcher_words() const;

  Point point_;
  std::string launcher_;
  Words launcher_arguments_;
  int ranks_ = 1;
  std::string identity_;
  std::optional<Needs> needs_;
};

}  // namespace synclab::sweep
