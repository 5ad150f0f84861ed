#include "experiments/launch/stop_signal.h"

#include <algorithm>
#include <csignal>
#include <ctime>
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

void release_stop_signals() {
  for (const int signal : {SIGINT, SIGTERM}) std::signal(signal, SIG_DFL);
}

void kill_process_after(double seconds) {
  sigevent event{};
  event.sigev_notify = SIGEV_SIGNAL;
  event.sigev_signo = SIGKILL;
  timer_t timer{};
  const itimerspec once{.it_value = {static_cast<time_t>(std::min(seconds, 1e9)), 0}};
  if (::timer_create(CLOCK_MONOTONIC, &event, &timer) == 0)
    ::timer_settime(timer, 0, &once, nullptr);
}

}  // namespace synclab
