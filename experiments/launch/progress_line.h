// Tells the user how a long run is going, on standard error. Short runs print nothing.
#pragma once

#include <cstdint>
#include <string_view>

#include "record/collector.h"

namespace synclab {

class ProgressLine {
 public:
  // Only the rank with the collector speaks; the others pass null.
  explicit ProgressLine(const Collector* collector);
  ProgressLine();  // for a command that records nothing
  ~ProgressLine();
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;

  // `share_done` of the work, from 0 to 1, gives the time that is left.
  void update(std::string_view unit, int64_t done, int64_t total, double share_done);

  // Any other line, once it is time for one.
  bool is_due() const;
  void show(const std::string& line);

 private:
  const Collector* collector_ = nullptr;
  bool on_terminal_;
  bool drawn_ = false;
  double start_s_;
  double next_s_;
};

}  // namespace synclab
