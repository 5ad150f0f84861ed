#include "runtime/result_file.h"

#include <fcntl.h>

#include <algorithm>

#include "core/host.h"
#include "record/summary/summary.h"
#include "runtime/build_info.h"

namespace synclab {
namespace {

// A file without a name, which goes when it is closed. Not every file system has them.
int reserve_space_beside(const std::filesystem::path& path) {
  constexpr uintmax_t kMostBytes = 8 << 20;
  const std::filesystem::path folder = path.has_parent_path() ? path.parent_path() : ".";
  std::error_code unknown;
  const uintmax_t bytes =
      std::min(kMostBytes, std::filesystem::space(folder, unknown).available / 4);
  const int file = ::open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600);
  if (file >= 0) ::fallocate(file, 0, 0, static_cast<off_t>(bytes));
  return file;
}

}  // namespace

ResultFile::ResultFile(const ResultSettings& settings, const std::string& command,
                       const std::string& kind, int ranks)
    : collector_(std::in_place, settings.path, settings.overwrite, command, kind, ranks) {
  if (settings.trace) collector_->messages().trace();
  if (!settings.arguments.empty()) collector_->set("/arguments", settings.arguments);
}

void ResultFile::open(const Attributes& config, Attributes environment) {
  environment.merge(build_facts());
  environment["processor"] = processor_name();
  if (const std::string job = environment_variable("SLURM_JOB_ID"); !job.empty()) {
    environment["slurm_job"] = job;
  }
  collector_->set("/config", config);
  collector_->set("/environment", environment);
  reserve_.emplace(reserve_space_beside(collector_->path()));
  collector_->flush();
  is_open_ = true;
}

void ResultFile::close() { close_as(collector_->wrong_results() == 0 ? "complete" : "failed"); }

void ResultFile::close_as(const std::string& status) {
  collector_->close(status);
  is_open_ = false;
  reserve_.reset();
  summary_ = summarise(collector_->path());
  collector_->set("/", {{"summary", to_stored_json(*summary_)}});
  collector_->flush();
}

void ResultFile::salvage(const Error& error) {
  reserve_.reset();
  try {
    if (is_open_ && collector_) {
      collector_->set("/", {{"error", error.what()}});
      close_as(error.fault() == Fault::interrupted ? "interrupted" : "failed");
    }
  } catch (const Error&) {
    // The file stays as it was at the last flush, and the first error is the one to report.
  }
  collector_.reset();
}

}  // namespace synclab
