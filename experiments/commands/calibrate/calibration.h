// `synclab calibrate`: writes a fitted network description, and prints the error of the fit.
#pragma once

#include <string>

#include "comm/transport.h"
#include "experiments/cli/options.h"
#include "experiments/commands/calibrate/fit.h"

namespace synclab {

class Calibration {
 public:
  // Refuses an --out that exists or cannot be written.
  explicit Calibration(Options& options);

  // From the log that --from names.
  void fit_to_log() const;

  // Collective. Rank 0 writes and prints.
  void fit_to_ranks(Transport& transport, const std::string& kind) const;

 private:
  void deliver(const Fit& fit, const std::string& source) const;

  std::string log_;
  std::string path_;
  bool json_;
};

}  // namespace synclab
