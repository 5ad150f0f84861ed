#include "experiments/stop_signal.h"

#include <csignal>
#include <initializer_list>

namespace synclab {
namespace {

std::atomic<int> received{0};

}  // namespace

const std::atomic<int>& stop_signal() { return received; }

void catch_stop_signals() {
  struct sigaction action {};
  action.sa_handler = [](int signal) { received.store(signal, std::memory_order_relaxed); };
  action.sa_flags = SA_RESTART | SA_RESETHAND;
  for (const int signal : {SIGINT, SIGTERM}) ::sigaction(signal, &action, nullptr);
}

}  // namespace synclab
