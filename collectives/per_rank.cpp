#include "collectives/per_rank.h"

#include "collectives/verifier.h"
#include "core/error.h"

namespace synclab {

void Process::note(Step::Kind kind, int peer) {
  constexpr size_t kMostCalls = 1 << 20;
  if (peer < 0 || peer >= ranks_ || peer == rank_) {
    fail("rank {} {} rank {}; a peer must be another of the ranks 0 to {}", rank_,
         kind == Step::Kind::send ? "sends to" : "receives from", peer, ranks_ - 1);
  }
  if (calls_.size() == kMostCalls) {
    fail("rank {} makes over {} calls; look for a loop that never ends", rank_, kMostCalls);
  }
  calls_.push_back({kind, peer});
}

void Process::run_on_every_rank(Schedule& s, const Program& program) {
  std::vector<Process> processes;
  for (int rank = 0; rank < s.ranks(); ++rank) {
    processes.push_back({rank, s.ranks()});
    program(processes.back());
  }
  for (bool moved = true; moved;) {
    moved = false;
    for (Process& receiver : processes) {
      const Call* theirs = receiver.waiting_call();
      if (theirs == nullptr || theirs->kind == Step::Kind::send) continue;
      Process& sender = processes[theirs->peer];
      const Call* sent = sender.waiting_call();
      if (sent == nullptr || sent->kind != Step::Kind::send || sent->peer != receiver.rank_)
        continue;
      if (theirs->kind == Step::Kind::reduce) {
        s.reduce(0, sender.rank_, receiver.rank_);
      } else {
        s.copy(0, sender.rank_, receiver.rank_);
      }
      ++sender.done_;
      ++receiver.done_;
      moved = true;
    }
  }
  require_all_done(processes);
}

void Process::require_all_done(const std::vector<Process>& processes) {
  std::vector<std::string> waits;
  for (const Process& process : processes) {
    const Call* call = process.waiting_call();
    if (call == nullptr) continue;
    waits.push_back(
        fmt::format("rank {} waits to {} rank {}{}", process.rank_,
                    call->kind == Step::Kind::send ? "send to" : "receive from", call->peer,
                    processes[call->peer].waiting_call() == nullptr ? ", which has finished" : ""));
  }
  if (!waits.empty()) fail_with_deadlock(std::move(waits));
}

}  // namespace synclab
