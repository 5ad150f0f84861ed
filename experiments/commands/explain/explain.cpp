// `synclab explain`: why a recorded step takes as long as it does, and what would shorten it.
#include "experiments/commands/commands.h"

#include "core/text.h"
#include "core/units.h"
#include "experiments/commands/explain/explanation.h"
#include "experiments/launch/stop_signal.h"
#include "experiments/options/hardware_options.h"
#include "record/hdf5_file.h"

namespace synclab::explain {
namespace {

Explanation trace_path(const Summary& run) {
  try {
    const Hdf5File file(run.path, Hdf5File::Mode::read);
    const History history = read_history(file, run);
    Explanation found{history.subject, history.step_s, find_causes(file, run, history)};
    if (history.has_steps && !history.has_spans) {
      found.notes.emplace_back(
          "this file has no /spans, so a step's exposed time is taken to end with its last "
          "operation");
    }
    if (const std::string status = run.root.text("status"); status != "complete")
      found.notes.push_back(fmt::format("the run's status is {}", in_quotes(status)));
    return found;
  } catch (const std::exception& exception) {
    if (as_error(exception).fault() == Fault::bad_input) throw;
    refuse("cannot read {} as a result: {}; name a file that synclab wrote", in_quotes(run.path),
           exception.what());
  }
}

// Empty if the program made the run, and so can simulate it.
std::string why_no_changes(const Summary& run) {
  if (!run.is_of_library()) return "";
  return "no changes are simulated, since the file does not describe the model of the program that "
         "made it; for a PyTorch script, `synclab-import` makes a table of layers that `synclab "
         "simulate` can run";
}

void add_changes(Explanation& found, const Summary& run, Options& asked, const Backends& backends) {
  catch_stop_signals();
  Rerun rerun(run, asked, backends);
  rerun.simulate_as_it_is();
  found.advice = try_changes(rerun, propose_changes(rerun, found.causes));
  found.simulated_s = rerun.step_s();
  found.assumptions = rerun.assumptions();
  if (run.root.text("kind") == "measured" &&
      std::ranges::count(found.advice.gains, Change::Kind::hardware, &Change::kind) > 0)
    found.notes.emplace_back(
        "--set changes the simulated hardware, and cannot speed up a real run");
  if (rerun.as_it_is().fits) return;
  found.notes.emplace_back(
      "the run does not fit its device's memory; `synclab plan` finds layouts that do");
}

}  // namespace
}  // namespace synclab::explain

void synclab::run_explain(Options options, const Backends& backends) {
  using namespace explain;
  if (options.words().size() != 1) refuse("explain takes one result file: synclab explain FILE.h5");
  const bool json = options.flag("json");
  const Summary run = summarise(options.words()[0]);
  Explanation found = trace_path(run);
  read_topology(options, static_cast<int>(run.root.integer("ranks")));
  const auto print = [&] {
    fmt::print("{}", json ? as_json(run, found) + "\n" : in_words(run, found));
  };
  if (std::string reason = why_no_changes(run); !reason.empty()) {
    found.notes.push_back(std::move(reason));
    return print();
  }
  try {
    add_changes(found, run, options, backends);
  } catch (const Error& error) {
    if (error.fault() != Fault::bad_input) throw;
    print();
    std::fflush(stdout);
    refuse("no changes are simulated, since the run cannot be repeated from this folder: {}",
           error.what());
  }
  print();
}
