// A deadline for calls that cannot be polled, such as MPI_Init and MPI_Allreduce.
#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

namespace synclab {

class Watchdog {
 public:
  // Called on the watchdog's thread, a few times a second, while one guarded call goes on.
  using Overdue = std::function<void(const char* call, double waited_s)>;

  explicit Watchdog(Overdue overdue);
  ~Watchdog();
  Watchdog(const Watchdog&) = delete;
  Watchdog& operator=(const Watchdog&) = delete;

  // Costs a few stores, so it does not slow what it guards. `name` must be a literal.
  template <class Call>
  auto guard(const char* name, const Call& call) {
    calls_.store(calls_.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
    inside_.store(name, std::memory_order_release);
    const auto result = call();
    inside_.store(nullptr, std::memory_order_release);
    return result;
  }

 private:
  void watch();

  Overdue overdue_;
  std::atomic<const char*> inside_{nullptr};
  std::atomic<uint64_t> calls_{0};
  std::mutex mutex_;
  std::condition_variable stop_;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace synclab
