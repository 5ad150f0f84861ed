#include "runtime/faults/watchdog.h"

#include <poll.h>
#include <sys/eventfd.h>

#include <array>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <utility>

#include "core/host.h"
#include "runtime/bootstrap/launcher.h"
#include "runtime/faults/heartbeat.h"

namespace synclab {
namespace {

constexpr int kTickMs = 100;

// In place of a call's name: the watchdog has taken over, and the work must not go on.
constexpr char kSeized = 0;

const std::atomic<int> kNoSignal{0};

}  // namespace

Watchdog::Watchdog(const Context& context, const std::atomic<int>& stop_signal, int rank)
    : context_(context),
      stop_signal_(stop_signal),
      rank_(rank),
      bell_(::eventfd(0, EFD_CLOEXEC)),
      thread_([this] { watch(); }) {}

Watchdog::Watchdog(const Context& context, std::unique_ptr<SideChannel> channel)
    : context_(context),
      stop_signal_(kNoSignal),
      owns_process_(false),
      greets_(channel != nullptr),
      rank_(context.rank()),
      channel_(std::move(channel)),
      bell_(::eventfd(0, EFD_CLOEXEC)),
      thread_([this] { watch(); }) {}

Watchdog::~Watchdog() {
  is_done_ = true;
  wake();
  if (thread_.joinable()) thread_.join();
}

void Watchdog::set_rank(int rank) {
  const std::lock_guard lock(mutex_);
  rank_ = rank;
}

void Watchdog::set_channel(std::unique_ptr<SideChannel> channel) {
  const std::lock_guard lock(mutex_);
  channel_ = std::move(channel);
  wake();
}

void Watchdog::set_salvage(Salvage salvage) {
  const std::lock_guard lock(mutex_);
  salvage_ = std::move(salvage);
}

void Watchdog::end_call() {
  if (call_.exchange(nullptr, std::memory_order_acq_rel) != &kSeized) return;
  while (true) ::pause();
}

void Watchdog::settle(RankState rank_state) {
  rank_state.step = context_.step();
  const std::lock_guard lock(mutex_);
  if (!settled_) settled_ = std::move(rank_state);
}

Error Watchdog::surrender() {
  has_surrendered_ = true;
  wake();
  thread_.join();
  return cause_;
}

void Watchdog::wake() const { ::eventfd_write(bell_.get(), 1); }

void Watchdog::watch() {
  if (!wait_for_trouble()) return;
  alarmed_ = true;
  end_job();
  if (!owns_process_) return;
  std::fflush(stdout);
  if (!has_surrendered_) std::_Exit(cause_.exit_status());
}

// False once the run has ended well. It counts ticks, so time spent suspended is no waiting.
bool Watchdog::wait_for_trouble() {
  uint64_t watched = 0;
  for (int64_t ticks = 0; !is_done_;) {
    if (has_surrendered_ || stop_signal_ != 0) return true;
    std::unique_lock lock(mutex_);
    const SideChannel* channel = channel_.get();
    lock.unlock();
    std::array<pollfd, 2> wishes{
        {{bell_.get(), POLLIN, 0}, {channel != nullptr ? channel->descriptor() : -1, POLLIN, 0}}};
    if (::poll(wishes.data(), wishes.size(), kTickMs) == 0) ++ticks;
    eventfd_t rings = 0;
    if (wishes[0].revents != 0) ::eventfd_read(bell_.get(), &rings);
    if (greets_ && channel != nullptr) {
      if (!channel->take_closed_ports().empty()) return true;
      if (wishes[1].revents == 0) channel->send((rank_ + 1) % channel->size(), "");
    }
    if (channel != nullptr && wishes[1].revents != 0 && channel->has_news()) return true;

    const uint64_t number = calls_.load(std::memory_order_relaxed);
    if (call_ == nullptr || std::exchange(watched, number) != number) ticks = 0;
    call_is_overdue_ = static_cast<double>(ticks * kTickMs) / 1000 >= context_.timeout_s();
    if (call_is_overdue_) {
      settle(rank_state());
      return true;
    }
  }
  return false;
}

void Watchdog::end_job() {
  std::unique_lock lock(mutex_);
  Heartbeat heartbeat(channel_.get(), rank_, context_.timeout_s(), [this] { return rank_state(); });
  lock.unlock();
  Heartbeat::Outcome outcome = heartbeat.hold();

  // After a stall, work that has still not looked up is hung, and has had its timeout.
  const double patience_s = outcome.is_stall || !owns_process_ ? 1 : context_.timeout_s();
  if (outcome.defer_s > 0 && owns_process_) {
    salvage(outcome.error, patience_s);
    outcome = heartbeat.defer(outcome);
  }
  if (outcome.is_mine && owns_process_) print_message(outcome.error.what());
  salvage(outcome.error, patience_s);
  remove_window_files();
  // Only now may the others leave: the launcher kills the rest when the first has gone.
  if (outcome.is_mine) heartbeat.dismiss(outcome.error);
  cause_ = outcome.error;
}

RankState Watchdog::rank_state() {
  using enum RankState::State;
  RankState now{busy, context_.place(context_.activity()), {}, context_.step()};
  if (const char* call = call_; call != nullptr) {
    now.state = waiting;
    now.place = context_.place(call);
  }
  if (call_is_overdue_) now.state = timed_out;
  const std::lock_guard lock(mutex_);
  if (settled_) now = *settled_;
  now.signal = stop_signal_;
  return now;
}

// The records are safe to touch once the work has surrendered, or is held inside a library's call.
void Watchdog::salvage(const Error& error, double patience_s) {
  std::unique_lock lock(mutex_);
  const Salvage save = std::exchange(salvage_, {});
  lock.unlock();
  const double end_s = monotonic_s() + patience_s;
  for (; save && monotonic_s() < end_s; std::this_thread::sleep_for(std::chrono::milliseconds(1))) {
    const RankState before = rank_state();
    const char* call = call_;
    if (has_surrendered_ || (call != nullptr && call_.compare_exchange_strong(call, &kSeized))) {
      settle(before);
      return save(error);
    }
  }
}

}  // namespace synclab
