// A run's checkpoints on a file system that all ranks share: finding the one to resume from, and
// adding a new one so that it is there whole or not at all.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>

#include "comm/context.h"
#include "train/checkpoint/checkpoint.h"

namespace synclab {

struct CheckpointOptions {
  std::filesystem::path folder;  // empty for none
  int64_t every = 0;             // steps; 0 for one at the end alone
  bool resume = false;
  RunFacts facts;
  bool is_scratch = false;  // what an earlier run left there may be replaced
};

// The checkpoint after so many steps, if a run with these options would resume from it. Only the
// parts' headers and sizes are checked.
std::unique_ptr<Checkpoint> find_checkpoint(const CheckpointOptions& options, int64_t steps);

class CheckpointFolder {
 public:
  // Collective. Makes the folder, and refuses one that this run might spoil.
  CheckpointFolder(Context& context, const CheckpointOptions& options);

  // The latest that is whole, if the run is to resume and there is any.
  Checkpoint* resumed() { return resumed_ ? &*resumed_ : nullptr; }

  // Collective. Each rank calls write(path) for its part, between two calls of meet(), which
  // returns once all ranks have called it. The checkpoint before this one is kept, and older ones
  // go.
  void add(int64_t step, const std::function<void()>& meet,
           const std::function<void(const std::filesystem::path&)>& write);

  std::filesystem::path path_of(int64_t step) const;

  // For the parts: the options' facts, and a number that sets this run apart from all others.
  const RunFacts& facts() const { return facts_; }

 private:
  void take_over();
  std::vector<int64_t> list() const;
  std::string try_to_open(int64_t step);
  void resume(const std::vector<int64_t>& steps);

  Context& context_;
  const CheckpointOptions& options_;
  RunFacts facts_;
  std::optional<Descriptor> lock_;
  std::optional<Checkpoint> resumed_;
  int64_t latest_ = -1;  // that is known to be whole
};

}  // namespace synclab
