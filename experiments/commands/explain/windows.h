// Which steps or iterations give a run's summary its time.
#pragma once

#include <set>

#include "experiments/commands/explain/history.h"

namespace synclab::explain {

// Fills in the subject, its time, the windows and the rounds. Returns the steps or iterations that
// a path through those windows can reach.
std::set<int64_t> choose_windows(const Hdf5File& file, const Summary& run, History& history);

}  // namespace synclab::explain
