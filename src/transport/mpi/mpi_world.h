// The Context of a real process, started by an MPI launcher or alone.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "core/attributes.h"
#include "core/error.h"
#include "transport/context.h"

namespace synclab {

class Watchdog;

class MpiWorld final : public Context {
 public:
  // Starts MPI. `stop_signal` holds the number of a signal that ends the run, or 0.
  explicit MpiWorld(const std::atomic<int>& stop_signal, double timeout_s = kDefaultTimeoutS);
  ~MpiWorld() override;

  int rank() const override { return rank_; }
  int size() const override { return size_; }
  const std::vector<int>& hosts() const override { return hosts_; }
  double now_s() override;
  void sleep(double seconds) override;
  bool idle(Patience& patience) override;
  void check_alive() override;
  Gathered all_gather(const std::string& mine, std::string_view what,
                      const std::function<void()>& meanwhile = {}) override;

  int guarded(const char* name, const std::function<int()>& call) override;

  // Collective, and the first thing to do: checks the launch and finds the hosts and cores.
  void survey();

  // This rank's share of the cores that it may run on; at least 1.
  int cores() const { return cores_; }
  bool oversubscribed() const { return oversubscribed_; }
  Attributes describe() const { return facts_; }

  // Runs an MPI call that blocks, under the timeout, and checks its status.
  template <class Call>
  void blocking(const char* name, Call call) {
    check(guarded(name, std::ref(call)), name);
  }
  void check(int status, const char* call) const;

  // Lets the ranks go as nearly together as MPI can. Nothing else moves meanwhile.
  void barrier();

  // The orderly end.
  void finalize();

  // The other end. One rank prints the first cause, which need not be this error.
  [[noreturn]] void exit_with(const Error& error);

  // What to do with that cause before the process ends. Another thread calls it, while this one is
  // in exit_with() or held inside a blocking call.
  void on_failure(std::function<void(const Error&)> salvage);

 private:
  void on_time_out(const std::string& place, std::span<const int> peers) override;

  int rank_ = 0;
  int size_ = 1;
  std::vector<int> hosts_;
  int cores_ = 1;
  bool oversubscribed_ = true;  // until the survey knows better
  Attributes facts_;
  double next_nudge_s_ = 0;
  std::unique_ptr<Watchdog> watchdog_;
};

}  // namespace synclab
