#include "transport/mpi/mpi_world.h"

#include <mpi.h>
#include <sched.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <set>
#include <thread>

#include "core/host.h"
#include "core/text.h"
#include "transport/mpi/launch.h"
#include "transport/mpi/watchdog.h"

namespace synclab {
namespace {

constexpr double kLookUpS = 0.02;  // how often a rank that waits or sleeps minds other things

void pause_briefly() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

void sleep_for(double seconds) {
  std::this_thread::sleep_for(std::chrono::duration<double>(seconds));
}

std::string library_version() {
  std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> text{};
  int length = 0;
  MPI_Get_library_version(text.data(), &length);
  return std::string(split(split(text.data(), '\n')[0], ',')[0]);
}

// The user's MCA settings, without the many by which the launcher talks to its ranks.
std::string mca_settings() {
  const std::string all = environment_settings("OMPI_MCA_");
  std::vector<std::string> kept;
  for (const std::string_view line : split(all, '\n')) {
    const auto about = [&](std::string_view part) {
      return line.starts_with(fmt::format("OMPI_MCA_{}", part));
    };
    const std::array parts{"btl", "coll", "pml", "mtl", "osc", "mpi_", "hwloc", "rmaps"};
    if (std::ranges::any_of(parts, about)) kept.emplace_back(line);
  }
  return join(kept, "\n");
}

}  // namespace

MpiWorld::MpiWorld(const std::atomic<int>& stop_signal, double timeout_s)
    : watchdog_(std::make_unique<Watchdog>(*this, stop_signal, launcher_rank())) {
  set_timeout(timeout_s);
  // Alone, Open MPI would otherwise start a daemon that outlives an error.
  ::setenv("OMPI_MCA_ess_singleton_isolated", "1", 0);
#if OMPI_MAJOR_VERSION == 4
  // Its mpirun can deadlock if ranks die in the fence with which MPI_Finalize begins. That fence
  // lets a network deliver the last messages, so one host does without it.
  if (is_launched_on_one_host()) ::setenv("OMPI_MCA_async_mpi_finalize", "1", 0);
#endif
#ifdef OPEN_MPI
  // Only this thread calls MPI, but at any higher level Open MPI takes locks, which add a sixth to
  // a small all-reduce.
  constexpr int kThreadLevel = MPI_THREAD_SINGLE;
#else
  constexpr int kThreadLevel = MPI_THREAD_FUNNELED;
#endif
  int provided = 0;
  blocking("MPI_Init", [&] { return MPI_Init_thread(nullptr, nullptr, kThreadLevel, &provided); });
  MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
  MPI_Comm_size(MPI_COMM_WORLD, &size_);
  watchdog_->set_rank(rank_);
}

MpiWorld::~MpiWorld() = default;

void MpiWorld::survey() {
  refuse_foreign_launcher(size_);
  if (size_ > 1) {
    std::unique_ptr<SideChannel> channel = SideChannel::open(*this);
    if (!channel && rank_ == 0) {
      fmt::print(stderr,
                 "note: UDP does not pass between the ranks, so a failure will be reported late "
                 "and by one rank's view\n");
    }
    watchdog_->set_channel(std::move(channel));
  }

  const std::vector<int> my_cores = allowed_cores();
  std::vector<std::string> core_names(my_cores.size());
  std::ranges::transform(my_cores, core_names.begin(), [](int c) { return std::to_string(c); });
  const auto names = all_gather(host_name(), "start-up");
  const auto machines = all_gather(host_name() + boot_id(), "start-up");
  const auto bindings = all_gather(join(core_names, ","), "start-up");

  std::vector<std::string> known;
  std::vector<std::string> host_names;
  for (int rank = 0; rank < size_; ++rank) {
    const auto found = std::ranges::find(known, machines[rank]);
    hosts_.push_back(static_cast<int>(found - known.begin()));
    if (found != known.end()) continue;
    known.push_back(machines[rank]);
    host_names.push_back(names[rank]);
  }

  // Each core is shared evenly by the ranks of this host that may run on it.
  std::multiset<std::string_view> claims;
  for (int rank = 0; rank < size_; ++rank) {
    if (hosts_[rank] != hosts_[rank_]) continue;
    for (const std::string_view core : split(bindings[rank], ',')) claims.insert(core);
  }
  double share = 1e-6;  // against rounding
  for (const std::string& core : core_names) share += 1 / static_cast<double>(claims.count(core));
  cores_ = std::max(1, static_cast<int>(share));
  oversubscribed_ = share < 1;
  const auto crowded = gather_values<char>(*this, oversubscribed_ ? 1 : 0, "start-up");

  facts_ = {{"mpi", library_version()},
            {"mpi_settings", mca_settings()},
            {"hosts", join(host_names, ",")},
            {"binding", join(bindings, ";")},
            {"oversubscribed", int64_t{std::ranges::max(crowded)}}};
}

double MpiWorld::now_s() { return monotonic_s(); }

void MpiWorld::sleep(double seconds) {
  // The kernel wakes a sleeper late, so the last stretch is spun.
  constexpr double kSpunS = 200e-6;
  const double end_s = now_s() + seconds;
  for (double left_s = seconds; left_s > 0; left_s = end_s - now_s()) {
    check_alive();
    if (left_s > kSpunS) sleep_for(std::min(left_s - kSpunS, kLookUpS));
  }
}

bool MpiWorld::idle(Patience& patience) {
  constexpr int64_t kSpinsPerLook = 1024;
  constexpr double kLongWaitS = 2e-3;
  constexpr double kLongestNapS = 2e-3;
  constexpr double kLongestHiccupS = 0.1;
  if (!oversubscribed_ && ++patience.polls % kSpinsPerLook != 0) {
    pause_briefly();
    return true;
  }
  const double now = now_s();
  if (patience.since_s < 0) patience.since_s = now;
  const double waited_s = now - patience.since_s;
  if (oversubscribed_) {
    // A rank that only yields stays runnable, and the scheduler may then leave two busy ranks on
    // one core and two waiting ones on the other. Long naps add at most a thousandth to a wait.
    waited_s > kLongWaitS ? sleep_for(std::clamp(waited_s / 1000, 50e-6, kLongestNapS))
                          : static_cast<void>(::sched_yield());
  }
  if (size_ > 1 && now >= next_nudge_s_) {  // MPI may still hold the end of a collective
    next_nudge_s_ = now + kLookUpS;
    int found = 0;
    MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
  }
  // A rank that has only just come to wait was at work when the job stalled.
  if (waited_s < std::min(kLongestHiccupS, timeout_s() / 2)) check_alive();
  return waited_s < timeout_s() && !watchdog_->is_alarmed();
}

void MpiWorld::check_alive() {
  if (!watchdog_->is_alarmed()) return;
  watchdog_->settle({Standing::State::halted, place(activity())});
  throw Error(Fault::interrupted, "interrupted");
}

void MpiWorld::on_time_out(const std::string& place, std::span<const int> peers) {
  using enum Standing::State;
  watchdog_->settle(
      {watchdog_->is_alarmed() ? waiting : timed_out, place, {peers.begin(), peers.end()}});
}

int MpiWorld::guarded(const char* name, const std::function<int()>& call) {
  watchdog_->begin_call(name);
  try {
    const int status = call();
    watchdog_->end_call();
    return status;
  } catch (...) {
    watchdog_->end_call();  // or the watchdog would take the unwinding work for one that is held
    throw;
  }
}

void MpiWorld::barrier() {
  blocking("MPI_Barrier", [] { return MPI_Barrier(MPI_COMM_WORLD); });
}

Gathered MpiWorld::all_gather(const std::string& mine, std::string_view what,
                              const std::function<void()>& meanwhile) {
  // MPI cannot cancel a collective, so should the wait throw, its buffers must stay.
  struct Exchange {
    std::string mine;
    int size;
    std::vector<int> sizes;
    std::vector<int> offsets;
    std::string all;
  };
  auto* const exchange = new Exchange{mine, static_cast<int>(mine.size()), std::vector<int>(size_),
                                      std::vector<int>(size_), ""};
  auto& [sent, size, sizes, offsets, all] = *exchange;

  MPI_Request request = MPI_REQUEST_NULL;
  const auto complete = [&](int status) {
    check(status, "MPI_Iallgather");
    Patience patience;
    for (int done = 0;;) {
      check(MPI_Test(&request, &done, MPI_STATUS_IGNORE), "MPI_Iallgather");
      if (done != 0) return;
      if (meanwhile) meanwhile();
      if (!idle(patience)) time_out(what);
    }
  };
  complete(MPI_Iallgather(&size, 1, MPI_INT, sizes.data(), 1, MPI_INT, MPI_COMM_WORLD, &request));
  std::exclusive_scan(sizes.begin(), sizes.end(), offsets.begin(), 0);
  all.resize(offsets.back() + sizes.back());
  complete(MPI_Iallgatherv(sent.data(), size, MPI_CHAR, all.data(), sizes.data(), offsets.data(),
                           MPI_CHAR, MPI_COMM_WORLD, &request));

  const std::unique_ptr<Exchange> finished(exchange);
  std::vector<std::string> result(size_);
  for (int rank = 0; rank < size_; ++rank) result[rank] = all.substr(offsets[rank], sizes[rank]);
  return Gathered(std::move(result));
}

void MpiWorld::check(int status, const char* call) const {
  if (status == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(status, text.data(), &length);
  fail("{} failed on rank {}: {}", call, rank_, printable(text.data()));
}

void MpiWorld::finalize() {
  blocking("MPI_Finalize", [] { return MPI_Finalize(); });
}

void MpiWorld::on_failure(std::function<void(const Error&)> salvage) {
  watchdog_->set_salvage(std::move(salvage));
}

void MpiWorld::exit_with(const Error& error) {
  watchdog_->settle({.state = Standing::State::failed,
                     .place = place(activity()),
                     .fault = error.fault(),
                     .error = error.what()});
  // A foreign launcher's processes cannot talk, but they do know their ranks.
  const bool is_spoken_for = size_ == 1 && launcher_rank() != 0;
  const int status = is_spoken_for ? error.exit_status() : watchdog_->surrender();
  if (size_ == 1) MPI_Finalize();
  std::_Exit(status);
}

}  // namespace synclab
