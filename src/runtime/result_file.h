// A run's result file from its first flush to its summary. Only the rank that writes it has one.
#pragma once

#include <optional>
#include <string>

#include "core/descriptor.h"
#include "core/error.h"
#include "record/collector.h"
#include "record/summary/summary.h"

namespace synclab {

struct ResultSettings {
  std::string path;
  bool overwrite = false;
  bool trace = false;
  Attributes arguments{};  // of a command, as the user wrote them
};

class ResultFile {
 public:
  // Refuses a file that cannot be written, but does not make it yet.
  ResultFile(const ResultSettings& settings, const std::string& command, const std::string& kind,
             int ranks);

  Collector& collector() { return *collector_; }

  void open(const Attributes& config, Attributes environment);
  void close();

  // After an error: keeps what was measured, as far as that is still possible.
  void salvage(const Error& error);

  // Once it is closed or salvaged.
  const std::optional<Summary>& summary() const { return summary_; }

 private:
  // Stores the summary too, so that a reader need not compute it again.
  void close_as(const std::string& status);

  std::optional<Collector> collector_;
  std::optional<Descriptor> reserve_;  // of disk space, for the last flush after an error
  bool is_open_ = false;
  std::optional<Summary> summary_;
};

}  // namespace synclab
