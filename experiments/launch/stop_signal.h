// SIGINT and SIGTERM. The first ends a run in good order, and a second one at once.
#pragma once

#include <atomic>

namespace synclab {

// The number of the signal that has come, or 0. It is the program's one global, since a signal
// handler can reach nothing else.
const std::atomic<int>& stop_signal();

void catch_stop_signals();

// For when nothing is left to save: from here on, the first ends the process at once.
void release_stop_signals();

// The kernel does this, so it works on a stopped process too.
void kill_process_after(double seconds);

}  // namespace synclab
