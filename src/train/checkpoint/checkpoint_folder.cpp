#include "train/checkpoint/checkpoint_folder.h"

#include <fcntl.h>
#include <sys/file.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <random>

#include "core/error.h"
#include "core/text.h"

namespace synclab {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPrefix = "step-";
constexpr std::string_view kUnfinished = "unfinished";

// Makes the names in a folder last through a power cut.
void sync_folder(const fs::path& folder) {
  const Descriptor handle(::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (handle) ::fsync(handle.get());
}

// The first that is not empty of the ranks' messages.
std::string first_problem(Context& context, const std::string& mine) {
  for (const std::string& theirs : context.all_gather(mine, "reading the checkpoint")) {
    if (!theirs.empty()) return theirs;
  }
  return "";
}

fs::path path_in(const fs::path& folder, int64_t step) {
  return folder / fmt::format("{}{:08}", kPrefix, step);
}

// What differs, or nothing. A fact that only one side has is no difference.
std::string first_difference(const RunFacts& earlier, const RunFacts& facts) {
  for (const auto& [name, then] : earlier) {
    const auto now = facts.find(name);
    if (now != facts.end() && now->second != then)
      return fmt::format("{} was {}, and is now {}", name, printable(then), now->second);
  }
  return "";
}

}  // namespace

std::unique_ptr<Checkpoint> find_checkpoint(const CheckpointOptions& options, int64_t steps) {
  if (!options.resume) return nullptr;
  try {
    auto found = std::make_unique<Checkpoint>(path_in(options.folder, steps));
    if (first_difference(found->facts(), options.facts).empty()) return found;
  } catch (const Error&) {
    // It is missing or damaged, which resuming deals with.
  }
  return nullptr;
}

CheckpointFolder::CheckpointFolder(Context& context, const CheckpointOptions& options)
    : context_(context), options_(options), facts_(options.facts) {
  std::random_device random;
  facts_["the run"] =
      context.all_gather(fmt::format("{:08x}{:08x}", random(), random()), "naming the run")[0];
  std::string listed;
  if (context.rank() == 0) {
    take_over();
    const auto steps = options.is_scratch ? std::vector<int64_t>() : list();
    listed.assign(reinterpret_cast<const char*>(steps.data()), steps.size() * sizeof(int64_t));
  }
  listed = context.all_gather(listed, "looking for checkpoints")[0];
  std::vector<int64_t> steps(listed.size() / sizeof(int64_t));
  listed.copy(reinterpret_cast<char*>(steps.data()), listed.size());

  const std::string name = in_quotes(options.folder.string());
  if (std::error_code error; !fs::is_directory(options.folder, error)) {
    refuse("rank {} does not see the folder {}; give --checkpoint one that all hosts share",
           context.rank(), name);
  }
  if (!steps.empty() && !options.resume)
    refuse("{} has checkpoints already; pass --resume, or give --checkpoint another folder", name);
  if (!steps.empty()) resume(steps);
  if (steps.empty() && options.resume && context.rank() == 0)
    print_message(fmt::format("{} has no checkpoint yet, so training starts with step 0", name));
}

void CheckpointFolder::add(int64_t step, const std::function<void()>& meet,
                           const std::function<void(const fs::path&)>& write) {
  const fs::path unfinished = options_.folder / kUnfinished;
  const auto on_rank_0 = [&](const auto& work) {
    try {
      if (context_.rank() == 0) work();
    } catch (const fs::filesystem_error& error) {
      fail("cannot write a checkpoint in {}: {}; the earlier ones are whole",
           in_quotes(options_.folder.string()), error.code().message());
    }
  };
  on_rank_0([&] {
    fs::remove_all(unfinished);
    fs::create_directory(unfinished);
  });
  meet();
  write(Checkpoint::part_path(unfinished, context_.rank()));
  meet();
  on_rank_0([&] {
    sync_folder(unfinished);
    fs::remove_all(path_of(step));  // a damaged one, which this run passed over
    fs::rename(unfinished, path_of(step));
    sync_folder(options_.folder);
    for (const int64_t other : list()) {
      if (other >= step || other == latest_) continue;
      fs::rename(path_of(other), unfinished);
      fs::remove_all(unfinished);
    }
  });
  latest_ = step;
}

fs::path CheckpointFolder::path_of(int64_t step) const { return path_in(options_.folder, step); }

// Some cluster file systems have no locks, and the run goes on without.
void CheckpointFolder::take_over() {
  const std::string name = in_quotes(options_.folder.string());
  std::error_code error;
  fs::create_directories(options_.folder, error);
  const Descriptor& lock =
      lock_.emplace(::open((options_.folder / "lock").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
  if (!lock) {
    refuse("cannot write checkpoints in {}: {}; give --checkpoint another folder", name,
           error ? error.message() : system_message(errno));
  }
  if (::flock(lock.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
    refuse("another run is using {}; wait for it, or give --checkpoint another folder", name);
}

// The latest first.
std::vector<int64_t> CheckpointFolder::list() const {
  std::vector<int64_t> steps;
  for (const fs::directory_entry& entry : fs::directory_iterator(options_.folder)) {
    const std::string name = entry.path().filename().string();
    int64_t step = -1;
    if (name.starts_with(kPrefix))
      std::from_chars(&name[kPrefix.size()], name.data() + name.size(), step);
    if (step >= 0 && path_of(step).filename() == name) steps.push_back(step);
  }
  std::ranges::sort(steps, std::greater());
  return steps;
}

// Collective. What is wrong with it, or nothing. The ranks share out the checksums.
std::string CheckpointFolder::try_to_open(int64_t step) {
  const auto attempt = [&](const auto& work) {
    std::string problem;
    try {
      work();
    } catch (const LaterFormat&) {
      throw;
    } catch (const Error& error) {
      problem = error.what();
    }
    return first_problem(context_, problem);
  };
  const std::string problem = attempt([&] {
    for (int64_t part = context_.rank();; part += context_.size()) {
      const fs::path path = Checkpoint::part_path(path_of(step), part);
      if (std::error_code error; !fs::exists(path, error)) return;
      PartReader(path).verify();
    }
  });
  return problem.empty() ? attempt([&] { resumed_.emplace(path_of(step)); }) : problem;
}

void CheckpointFolder::resume(const std::vector<int64_t>& steps) {
  for (const int64_t step : steps) {
    const std::string problem = try_to_open(step);
    if (problem.empty()) break;
    if (step == steps.back())
      refuse("no checkpoint is whole: {}; restore one, or start again in another folder", problem);
    if (context_.rank() == 0) print_message(problem + "; trying the checkpoint before it");
  }
  latest_ = resumed_->step();
  const std::string difference = first_difference(resumed_->facts(), options_.facts);
  if (difference.empty()) return;
  refuse("cannot resume from {}: {}; use the same, or another folder",
         in_quotes(path_of(latest_).string()), difference);
}

}  // namespace synclab
