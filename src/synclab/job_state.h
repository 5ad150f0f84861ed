// What stands behind a Job: its runtime, the memory that it gave out, and the operations under way.
#pragma once

#include <array>
#include <list>
#include <optional>

#include "record/recorder.h"
#include "runtime/backends.h"
#include "runtime/job_runtime.h"
#include "synclab/operation.h"
#include "synclab/synclab.h"

namespace synclab {

class JobState {
 public:
  // A rank's communicators have a channel each. These are counted as gradients.
  static constexpr std::array kChannelNumbers{4, 5, 6, 7, 10, 11, 12, 13, 14, 15};

  explicit JobState(const JobOptions& options);

  // Runs `work`, whose error ends the job. Throws if it has ended already.
  template <class Do>
  auto guarded(Do work) {
    require_open();
    try {
      return work();
    } catch (const std::exception& exception) {
      abandon(as_error(exception));
      throw Error(*ended_);
    }
  }
  void require_open() const {
    if (ended_) throw Error(*ended_);
  }

  Transport& transport() { return runtime_->hardware.transport(); }
  const Backend& backend() const { return *backend_; }
  BackendContext backend_context(const Group& group);
  const std::shared_ptr<CommunicatorState>& world() const { return world_; }
  const std::vector<std::string>& notes() const { return notes_; }
  Bootstrap& bootstrap() const { return *bootstrap_; }

  // Bit i says that this rank has a communicator on the i-th channel.
  uint32_t used_channels() const;
  std::shared_ptr<CommunicatorState> add_communicator(Group group, int channel, uint64_t id);
  bool is_splitting() const;

  Buffer allocate(int64_t bytes);

  // The caller's memory as the transport knows it: in an arena, or else kUnmapped.
  Buffer locate(Buffer data) const;

  void post(const std::shared_ptr<Operation>& operation);
  void progress();
  void wait(const Operation& operation);

  void close();
  void close_quietly();
  void abandon(const Error& error);

 private:
  void start(const JobOptions& options);
  void advance();
  void complete(Operation& operation);
  void end_round();
  void release();

  Backends backends_ = standard_backends();
  const Backend* backend_;
  std::shared_ptr<Bootstrap> bootstrap_;
  ProcessContext context_;
  std::optional<JobRuntime> runtime_;
  std::optional<Recorder> recorder_;
  std::vector<std::string> notes_;
  int shards_;
  int64_t chunk_bytes_;
  bool has_connected_ = false;

  Buffer staging_;
  std::vector<Buffer> arenas_;
  std::array<std::weak_ptr<CommunicatorState>, kChannelNumbers.size()> communicators_;
  std::shared_ptr<CommunicatorState> world_;

  std::list<std::shared_ptr<Operation>> open_;  // in the order of their posting
  bool is_advancing_ = false;
  int64_t rounds_ = 0;
  std::optional<Error> ended_;
};

}  // namespace synclab
