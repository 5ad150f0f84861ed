// An algorithm written from inside a rank, with blocking sends and receives as in MPI.
//
// Every rank's calls are noted, then paired up into the transfers of a schedule. A send waits for
// its receive, as a large message does in MPI, so calls that cannot be paired are a deadlock. It is
// reported before anything runs.
#pragma once

#include <functional>
#include <vector>

#include "collectives/schedule.h"

namespace synclab {

// Each call is about the rank's whole buffer.
class Process {
 public:
  using Program = std::function<void(Process&)>;

  // Writes into `s` what happens when every rank runs `program`.
  static void run_on_every_rank(Schedule& s, const Program& program);

  int rank() const { return rank_; }
  int ranks() const { return ranks_; }

  void send(int to) { note(Step::Kind::send, to); }
  void receive(int from) { note(Step::Kind::receive, from); }
  void receive_and_add(int from) { note(Step::Kind::reduce, from); }

 private:
  struct Call {
    Step::Kind kind;
    int peer;
  };

  Process(int rank, int ranks) : rank_(rank), ranks_(ranks) {}

  void note(Step::Kind kind, int peer);
  const Call* waiting_call() const { return done_ < calls_.size() ? &calls_[done_] : nullptr; }
  static void require_all_done(const std::vector<Process>& processes);

  int rank_;
  int ranks_;
  std::vector<Call> calls_;
  size_t done_ = 0;
};

}  // namespace synclab
