#include "experiments/launch/simulator.h"

#include <algorithm>

#include "core/host.h"
#include "experiments/commands/sweep/shell_words.h"
#include "experiments/launch/process_pool.h"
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
  asked_ += std::ssize(options);

  std::vector<Outcome> outcomes(options.size());
  ProcessPool pool({std::min(std::ssize(allowed_cores()), kMostAtOnce), available_memory_bytes()});
  const Needs needs{1, bytes_each};
  for (size_t i = 0; i < options.size() && stop_signal() == 0 && pool.wait_for_room(needs); ++i) {
    const std::string result = results_.emplace_back(new_path("h5"));
    const std::string log = new_path("log");
    const Words launcher{own_path(), "simulate", "-np", std::to_string(ranks_), command_};
    const Words command = joined(joined(launcher, options[i]), {"--out", result});
    pool.start(needs, command, log, 0, [=, this, &outcome = outcomes[i]](const Ending& ending) {
      if (ending.status == 0) {
        outcome.summary = summarise(result);
      } else {
        outcome.failure =
            fmt::format("this simulation failed: {}: {}", printable(sweep::shell_line(command)),
                        printable(trim(tail_of(log))));
      }
      if (++done_ < asked_) progress_.update("simulation", done_, asked_, 0);
    });
  }
  if (!pool.wait_for_all() || stop_signal() != 0) throw Error(Fault::interrupted, "interrupted");
  return outcomes;
}

std::string Simulator::new_path(const char* kind) {
  return (folder_.path() / fmt::format("{}.{}", files_++, kind)).string();
}

}  // namespace synclab
