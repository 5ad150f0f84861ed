// The folder of a study's results, held by one sweep at a time.
//
//   NAME.h5        a complete run. It gets there by a rename, and is never written again
//   sweep.json     the runs that the study asks for
//   running/       the runs under way, under names that no other process uses
//   failed/        what a failed run left, until a later attempt succeeds
//   superseded/    complete runs that the study no longer asks for
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/descriptor.h"
#include "experiments/commands/sweep/runs.h"

namespace synclab::sweep {

// The complete runs in a folder and in its superseded/, by key. Changes nothing.
std::map<std::string, std::filesystem::path> find_results(const std::filesystem::path& folder);

class Folder {
 public:
  // Refuses a folder that another sweep holds, or that belongs to another study.
  Folder(std::filesystem::path path, const Study& study);
  ~Folder();
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;

  // Leaves at the top just the complete results of these runs, and gives each run that has one
  // its file's name. Returns the runs that have none.
  std::vector<Run> take_stock(std::vector<Run>& runs);

  // Says which runs the folder should hold, so that a reader can label them and miss none.
  void write_manifest(const Study& study, const std::vector<Run>& runs) const;

  std::filesystem::path result_path(const Run& run) const { return scratch(run, ".h5"); }
  std::filesystem::path log_path(const Run& run) const { return scratch(run, ".log"); }

  // False if the run has left no complete result.
  bool keep_result(const Run& run);

  // Returns the log, which then begins with `report`.
  std::filesystem::path keep_failure(const Run& run, const std::string& report);

 private:
  void lock();
  std::filesystem::path scratch(const Run& run, const char* extension) const;

  std::filesystem::path path_;
  std::optional<Descriptor> lock_;
  unsigned token_;
};

}  // namespace synclab::sweep
