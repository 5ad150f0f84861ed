#include "record/aligned_clock.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/statistics.h"

namespace synclab {
namespace {

constexpr int kRoundTrips = 12;
constexpr const char* kWhat = "aligning the clocks";

}  // namespace

AlignedClock::AlignedClock(Transport& transport)
    : transport_(transport),
      control_(transport),
      origin_s_(gather_values(transport.context(), transport.context().now_s(), kWhat)[0]) {
  const std::vector<int>& hosts = transport.context().hosts();
  for (int rank = 0; transport.rank() == 0 && rank < transport.size(); ++rank) {
    if (hosts[rank] == std::ssize(leaders_)) leaders_.push_back(rank);
  }
  offsets_s_.assign(leaders_.size(), kUnknown);
}

void AlignedClock::align() {
  Context& context = transport_.context();
  const std::vector<int>& hosts = context.hosts();
  const int me = context.rank();
  if (me == 0) {
    for (int host = 1; host < std::ssize(leaders_); ++host) {
      offsets_s_[host] = measure_offset(host, leaders_[host]);
    }
    for (int rank = 1; rank < context.size(); ++rank) {
      if (hosts[rank] != 0) control_.send(rank, offsets_s_[hosts[rank]], kWhat);
    }
  } else if (hosts[me] != 0) {
    const bool leads = std::ranges::find(hosts, hosts[me]) == hosts.begin() + me;
    for (int trip = 0; leads && trip < kRoundTrips; ++trip) {
      control_.receive(0, kWhat);
      control_.send(0, context.now_s(), kWhat);
    }
    offset_s_ = control_.receive(0, kWhat);
  }
}

void AlignedClock::end_pause(double stopped_s, bool in_step) {
  constexpr const char* kPause = "the end of a pause";
  Context& context = transport_.context();
  context.all_gather("", kPause, [this] { transport_.keep_moving(); });
  const double away_s = context.now_s() - stopped_s;
  const auto [least_s, most_s] = std::ranges::minmax(gather_values(context, away_s, kPause));
  const Pause pause{stopped_s + (in_step ? most_s : away_s), in_step ? most_s : least_s};
  if (const double left_s = pause.end_s - context.now_s(); left_s > 0) context.sleep(left_s);
  pauses_.push_back(pause);
  paused_s_ += pause.length_s;
}

// A message may be recorded after a pause that it began before.
double AlignedClock::aligned(double local_s) const {
  double paused_s = paused_s_;
  for (auto pause = pauses_.rbegin(); pause != pauses_.rend() && pause->end_s > local_s; ++pause)
    paused_s -= std::min(pause->length_s, pause->end_s - local_s);
  return local_s - offset_s_ - origin_s_ - paused_s;
}

// Cristian's method: the peer read its clock at some moment of the round trip, so taking the middle
// is wrong by half the trip at most, and the shortest trip gives the best estimate.
double AlignedClock::measure_offset(int host, int peer) {
  Context& context = transport_.context();
  double shortest_s = std::numeric_limits<double>::infinity();
  double offset_s = 0;
  for (int trip = 0; trip < kRoundTrips; ++trip) {
    const double sent_s = context.now_s();
    control_.send(peer, 0, kWhat);
    const double theirs_s = control_.receive(peer, kWhat);
    const double trip_s = context.now_s() - sent_s;
    if (trip_s >= shortest_s) continue;
    shortest_s = trip_s;
    offset_s = theirs_s - (sent_s + trip_s / 2);
  }
  const double drift_s = std::isnan(offsets_s_[host]) ? 0 : std::abs(offset_s - offsets_s_[host]);
  error_bound_s_ = std::max(error_bound_s_, shortest_s / 2 + drift_s);
  return offset_s;
}

}  // namespace synclab
