#include "experiments/commands/explain/critical_path.h"

#include <algorithm>
#include <limits>

namespace synclab::explain {
namespace {

class Walk {
 public:
  Walk(const History& history, const Window& window)
      : history_(history), from_s_(window.from_s), rank_(window.rank), now_s_(window.until_s) {}

  std::vector<Leg> legs() && {
    // Clocks of real hosts differ, and so two ranks can each seem to wait for the other.
    constexpr int kMostJumpsInPlace = 16;
    for (int jumps = 0; now_s_ > from_s_ + kSameS;) {
      const double before_s = now_s_;
      const SpanRecord* span = here().span_before(now_s_ - kSameS);
      if (span == nullptr || end_of(*span) < now_s_ - kSameS) {
        go_back_to(span == nullptr ? from_s_ : end_of(*span), {});
      } else if (jumps == kMostJumpsInPlace || !follow_wait(*span)) {
        go_back_to(span->start_s, {.span = span});
      }
      jumps = now_s_ < before_s ? 0 : jumps + 1;
    }
    return std::move(legs_);
  }

 private:
  const RankHistory& here() const { return history_.ranks[rank_]; }

  void go_back_to(double time_s, Leg leg) {
    leg.rank = rank_;
    leg.until_s = now_s_;
    leg.from_s = std::max(time_s, from_s_);
    if (!(leg.from_s < now_s_)) return;
    now_s_ = leg.from_s;
    const Call* later = legs_.empty() ? nullptr : legs_.back().call;
    if (later == nullptr || leg.call == nullptr || later->group != leg.call->group ||
        (later->id != leg.call->id && history_.groups[later->group].blocks()))
      return legs_.push_back(leg);
    legs_.back().from_s = leg.from_s;
    legs_.back().calls += later->id == leg.call->id ? 0 : 1;
    legs_.back().call = leg.call;
  }

  // False if the span is no wait, or it is not known what for.
  bool follow_wait(const SpanRecord& span) {
    const std::string_view activity = span.activity.text();
    const std::string_view operation = span.operation.text();
    if ((activity != "wait" && activity != "bubble")) return false;
    if (operation == "reused" || operation == "share") return false;  // not in /operations
    if (operation == "barrier" || operation == "norm" || operation == "loads")
      return follow_meeting(span);
    if (activity == "bubble") return follow_send(span);
    if (const Call* call = last_to_end(span.start_s, now_s_)) {
      is_glance(span, *call) ? go_back_to(span.start_s, {.call = call}) : follow_calls(call);
      return true;
    }
    // A rank that only looks after its messages waits for nobody.
    const Call* open = under_way();
    if (open != nullptr) go_back_to(span.start_s, {.call = open});
    return open != nullptr;
  }

  // A real rank needs a moment even to see that an operation is done. That holds it up no further.
  bool is_glance(const SpanRecord& wait, const Call& call) const {
    constexpr double kMoment = 0.05;  // of the operation's time
    return history_.is_real && wait.duration_s < kMoment * (now_s_ - call.joined_s);
  }

  // Through the operation, and those that were queued before it, to where their data was computed.
  void follow_calls(const Call* call) {
    while (call != nullptr && now_s_ > from_s_) {
      const Call& last = last_to_join(*call);
      go_back_to(last.start_s, {.call = call});
      rank_ = last.rank;
      if (last.ready_s >= now_s_ - kSameS) return;
      call = last_to_end(last.ready_s, now_s_, last.start_s - kSameS);
      go_back_to(call != nullptr ? call->end_s : last.ready_s, {.call = &last});
    }
  }

  // Of this rank's operations that began before `begun_by_s`, sends aside.
  const Call* last_to_end(double after_s, double by_s, double begun_by_s = kNever) const {
    const std::vector<Call>& calls = here().calls;
    auto call = std::ranges::upper_bound(calls, by_s + kSameS, {}, &Call::end_s);
    while (call != calls.begin() && std::prev(call)->end_s > after_s + kSameS) {
      --call;
      if (call->peer < 0 && call->start_s < std::min(begun_by_s, by_s - kSameS)) return &*call;
    }
    return nullptr;
  }

  const Call* under_way() const {
    const std::vector<Call>& calls = here().calls;
    const auto open =
        std::find_if(std::ranges::upper_bound(calls, now_s_, {}, &Call::end_s), calls.end(),
                     [&](const Call& call) { return call.peer < 0 && call.ready_s < now_s_; });
    return open == calls.end() ? nullptr : &*open;
  }

  // Where workers are not in step, the one that it waited for was at an earlier step.
  const Call& last_to_join(const Call& call) const {
    const double by_s = std::min(call.joined_s, now_s_) + kSameS;
    const Call* last = &call;
    const auto consider = [&](const Call& other) {
      if (other.start_s > last->start_s + kSameS && other.start_s <= by_s) last = &other;
    };
    for (const Call* other : history_.operations.at(call.id)) consider(*other);
    if (!history_.are_apart || last->start_s >= by_s - 2 * kSameS) return *last;
    for (const RankHistory& rank : history_.ranks) {
      const auto other = std::ranges::lower_bound(rank.calls, by_s, {}, &Call::end_s);
      if (other != rank.calls.end() && other->bucket == call.bucket) consider(*other);
    }
    return *last;
  }

  // A stage waits for this micro-batch to come, or for the one before it to leave.
  bool follow_send(const SpanRecord& span) {
    if (span.peer < 0 || span.peer >= std::ssize(history_.ranks)) return false;
    const bool receives = span.operation.text() == "receive";
    const std::vector<Call>& calls = (receives ? history_.ranks[span.peer] : here()).calls;
    const auto send = std::ranges::find_if(calls, [&](const Call& call) {
      return call.peer >= 0 && call.step == span.step && call.pass.text() == span.pass.text() &&
             call.bucket == span.micro_batch - (receives ? 0 : 1);
    });
    if (send == calls.end() || send->joined_s > now_s_) return false;
    if (is_glance(span, *send)) {
      go_back_to(span.start_s, {.call = &*send});
      return true;
    }
    go_back_to(send->joined_s, {.call = &*send});
    rank_ = send->joined_s > send->start_s + kSameS ? send->peer : send->rank;
    return true;
  }

  // A barrier is among the stages of one pipeline, and the small sums are among all workers.
  bool follow_meeting(const SpanRecord& span) {
    const bool is_of_line = span.operation.text() == "barrier";
    std::pair<double, int> last{span.start_s + kSameS, rank_};
    for (int rank = 0; rank < std::ssize(history_.ranks); ++rank) {
      const RankHistory& other = history_.ranks[rank];
      if (rank == rank_ || (is_of_line && other.line != here().line)) continue;
      const double arrival_s = arrival_at(span, other);
      if (arrival_s > last.first && arrival_s <= now_s_ + kSameS) last = {arrival_s, rank};
    }
    if (last.second == rank_) return false;
    go_back_to(last.first, {.span = &span});
    rank_ = last.second;
    return true;
  }

  // The last to come may not wait at all, and then has no span there.
  double arrival_at(const SpanRecord& meeting, const RankHistory& rank) const {
    double latest_s = -kNever;
    for (const SpanRecord& span :
         std::ranges::equal_range(rank.spans, meeting.step, {}, &SpanRecord::step)) {
      if (span.operation.text() == meeting.operation.text()) return span.start_s;
      if (end_of(span) <= now_s_ + kSameS) latest_s = end_of(span);
    }
    return latest_s;
  }

  static constexpr double kNever = std::numeric_limits<double>::infinity();

  const History& history_;
  double from_s_;
  int rank_;
  double now_s_;
  std::vector<Leg> legs_;
};

}  // namespace

std::vector<Leg> find_critical_path(const History& history, const Window& window) {
  return Walk(history, window).legs();
}

}  // namespace synclab::explain
