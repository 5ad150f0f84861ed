// How the ranks of a job that has gone wrong agree on one message.
//
// A rank in trouble sends heartbeats with its state to the others, which puts them in trouble too.
// The lowest rank that anybody hears of is the coordinator, and from then on the others tell only
// that one. Once it knows all states, or has waited a moment, it speaks and dismisses them.
#pragma once

#include <functional>
#include <map>
#include <optional>

#include "runtime/faults/rank_state.h"
#include "runtime/faults/side_channel.h"

namespace synclab {

class Heartbeat {
 public:
  struct Outcome {
    Error error;
    bool is_mine = true;  // to print
    bool is_stall = false;

    // For a rank that may be the one that is cut off. The others have this long to speak and so to
    // end the job, before it does.
    double defer_s = 0;
  };

  // Without a channel, a rank knows only itself, and lower ranks speak first.
  Heartbeat(const SideChannel* channel, int rank, double timeout_s,
            std::function<RankState()> mine);

  // Until this rank has concluded, or was dismissed.
  Outcome hold();

  // Waits out the outcome's delay. Returns it, unless a dismissal comes.
  Outcome defer(const Outcome& outcome);

  void dismiss(const Error& error) const;

 private:
  void take_turn();
  void listen();
  void speak();
  int coordinator() const;
  bool has_concluded() const;
  double deferral_s() const;

  const SideChannel* channel_;
  int rank_;
  int size_;  // of those that can be asked
  double timeout_s_;
  std::function<RankState()> mine_;

  RankStates states_;
  std::map<int, double> heard_s_;  // when, by rank
  double calling_from_s_;          // when this rank begins to call all the others
  std::string said_;
  int said_to_ = -1;
  double repeat_at_s_ = 0;
  bool one_has_left_ = false;  // that had answered, so it was probably dismissed
  std::optional<Outcome> dismissal_;
};

}  // namespace synclab
