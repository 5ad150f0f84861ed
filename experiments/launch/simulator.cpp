#include "experiments/launch/simulator.h"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <thread>

#include "core/host.h"
#include "experiments/commands/sweep/shell_words.h"
#include "experiments/launch/stop_signal.h"
#include "io/output_file.h"

namespace synclab {

Words joined(Words words, const Words& more) {
  words.insert(words.end(), more.begin(), more.end());
  return words;
}

Words Simulator::store(const Network& network) {
  const std::string path = new_path("ini");
  write_file(path, to_ini(network));
  return {"--network", path};
}

std::vector<Simulator::Outcome> Simulator::run(const std::vector<Words>& options,
                                               int64_t bytes_each) {
  constexpr int64_t kMostAtOnce = 8;
  for (const std::string& path : std::exchange(results_, {})) std::filesystem::remove(path);
  std::vector<Words> commands;
  for (const Words& each : options) {
    const Words launcher{own_path(), "simulate", "-np", std::to_string(ranks_), command_};
    commands.push_back(
        joined(joined(launcher, each), {"--out", results_.emplace_back(new_path("h5"))}));
  }
  asked_ += std::ssize(commands);

  std::vector<Finished> ends(commands.size());
  std::atomic<size_t> next = 0;
  std::mutex telling;
  const auto work = [&] {
    for (size_t i = next++; i < commands.size() && stop_signal() == 0; i = next++) {
      ends[i] = run_captured(commands[i]);
      const std::scoped_lock lock(telling);
      if (++done_ < asked_) progress_.update("simulation", done_, asked_, 0);
    }
  };
  const int64_t at_once = std::min({std::ssize(allowed_cores()), kMostAtOnce,
                                    available_memory_bytes() / std::max<int64_t>(1, bytes_each)});
  std::vector<std::jthread> helpers;
  for (int64_t i = 1; i < at_once; ++i) helpers.emplace_back(work);
  work();
  helpers.clear();
  if (stop_signal() != 0) throw Error(Fault::interrupted, "interrupted");

  std::vector<Outcome> outcomes(commands.size());
  for (size_t i = 0; i < commands.size(); ++i) {
    if (ends[i].succeeded) {
      outcomes[i].summary = summarise(results_[i]);
    } else {
      outcomes[i].failure =
          fmt::format("this simulation failed: {}: {}", printable(sweep::shell_line(commands[i])),
                      printable(trim(ends[i].output)));
    }
  }
  return outcomes;
}

std::string Simulator::new_path(const char* kind) {
  return (folder_.path() / fmt::format("{}.{}", files_++, kind)).string();
}

}  // namespace synclab
