#include "runtime/faults/heartbeat.h"

#include <poll.h>

#include <algorithm>
#include <bit>
#include <utility>

#include "core/host.h"

namespace synclab {
namespace {

using enum RankState::State;

constexpr double kRepeatS = 0.05;
constexpr double kWindowS = 1;
constexpr double kSignalWindowS = 0.3;  // mpirun's SIGKILL comes a second after its SIGTERM
constexpr double kGraceS = 3;           // for a launcher to end a job of which one rank has left
constexpr double kChairWorksS = 10;     // at least so long, since it may be writing the result
constexpr int kEveryone = -2;

// A datagram is this, then the peers, the place, a zero and the error.
struct Head {
  int64_t step = 0;
  int32_t signal = 0;
  Fault fault = Fault::failed;
  int32_t peers = 0;
  RankState::State state = busy;
  bool dismisses = false;
  int16_t unused = 0;
};

std::string encode(const RankState& rank_state, bool dismisses = false) {
  constexpr size_t kMostPeers = 256;  // more are as good as all
  const auto peers = rank_state.peers.size() > kMostPeers ? 0 : std::ssize(rank_state.peers);
  const Head head{rank_state.step,  rank_state.signal,
                  rank_state.fault, static_cast<int32_t>(peers),
                  rank_state.state, dismisses};
  std::string bytes(reinterpret_cast<const char*>(&head), sizeof head);
  if (peers > 0)
    bytes.append(reinterpret_cast<const char*>(rank_state.peers.data()), peers * sizeof(int));
  return bytes + rank_state.place + '\0' + rank_state.error;
}

// With whether it dismisses. Nothing for a greeting.
std::optional<std::pair<RankState, bool>> decode(std::string_view bytes) {
  Head head;
  if (bytes.size() < sizeof head) return std::nullopt;
  std::memcpy(&head, bytes.data(), sizeof head);
  bytes.remove_prefix(sizeof head);
  RankState rank_state{head.state, "", {}, head.step, head.signal, head.fault};
  for (; head.peers-- > 0 && bytes.size() >= sizeof(int); bytes.remove_prefix(sizeof(int))) {
    std::memcpy(&rank_state.peers.emplace_back(), bytes.data(), sizeof(int));
  }
  rank_state.place = bytes.substr(0, bytes.find('\0'));
  rank_state.error = bytes.substr(std::min(bytes.size(), rank_state.place.size() + 1));
  return std::pair(std::move(rank_state), head.dismisses);
}

}  // namespace

// At first a rank tells only rank 0, and the higher it is the longer, so that few ever call all.
Heartbeat::Heartbeat(const SideChannel* channel, int rank, double timeout_s,
                     std::function<RankState()> mine)
    : channel_(channel),
      rank_(rank),
      size_(channel != nullptr ? channel->size() : 1),
      timeout_s_(timeout_s),
      mine_(std::move(mine)),
      calling_from_s_(monotonic_s() + 0.02 * std::bit_width(static_cast<unsigned>(rank))) {}

Heartbeat::Outcome Heartbeat::hold() {
  while (true) {
    listen();
    if (dismissal_) return *dismissal_;
    if (has_concluded()) break;
    take_turn();
  }
  for (int rank = 0; channel_ != nullptr && rank < size_; ++rank) {
    states_.try_emplace(rank, RankState{silent});
  }
  return {explain(states_, timeout_s_), true, !ranks_in(states_, timed_out).empty(), deferral_s()};
}

Heartbeat::Outcome Heartbeat::defer(const Outcome& outcome) {
  for (const double end_s = monotonic_s() + outcome.defer_s; monotonic_s() < end_s; take_turn()) {
    listen();
    if (dismissal_) return *dismissal_;
  }
  return outcome;
}

void Heartbeat::dismiss(const Error& error) const {
  constexpr int kCopies = 3;
  const std::string bytes = encode({.fault = error.fault(), .error = error.what()}, true);
  for (int i = 0; channel_ != nullptr && i < kCopies * size_; ++i) {
    if (i % size_ != rank_) channel_->send(i % size_, bytes);
  }
}

void Heartbeat::take_turn() {
  constexpr int kLookMs = 5;  // at this rank's own state
  if (channel_ != nullptr) speak();
  pollfd wish{.fd = channel_ != nullptr ? channel_->descriptor() : -1, .events = POLLIN};
  ::poll(&wish, 1, kLookMs);
}

// Closed ports come first: a coordinator that has left has sent its dismissal before.
void Heartbeat::listen() {
  states_[rank_] = mine_();
  if (channel_ == nullptr) return;
  const double now_s = monotonic_s();
  const int chair_before = coordinator();
  const std::vector<int> closed = channel_->take_closed_ports();
  while (const auto datagram = channel_->take()) {
    const auto decoded = decode(datagram->text);
    if (!decoded) continue;
    const auto& [rank_state, dismisses] = *decoded;
    if (dismisses) dismissal_ = {{rank_state.fault, rank_state.error}, false};
    if (RankState& known = states_[datagram->sender]; known.state != dead) known = rank_state;
    heard_s_[datagram->sender] = now_s;
    calling_from_s_ = std::min(calling_from_s_, now_s);
  }
  for (const int rank : closed) {
    one_has_left_ = one_has_left_ || heard_s_.contains(rank);
    states_[rank] = {dead};
  }
  if (const int lowest = coordinator();
      lowest != rank_ && now_s - heard_s_[lowest] > std::max(timeout_s_, kChairWorksS)) {
    states_.erase(lowest);
  }
  if (chair_before != rank_ && coordinator() == rank_) calling_from_s_ = now_s;
}

void Heartbeat::speak() {
  const double now_s = monotonic_s();
  int to = coordinator();
  if (to == rank_) to = now_s < calling_from_s_ ? 0 : kEveryone;
  const std::string bytes = encode(states_[rank_]);
  if (bytes == said_ && to == said_to_ && now_s < repeat_at_s_) return;
  for (int rank = 0; rank < size_; ++rank) {
    if (rank != rank_ && (to == rank || to == kEveryone)) channel_->send(rank, bytes);
  }
  said_ = bytes;
  said_to_ = to;
  repeat_at_s_ = now_s + kRepeatS;
}

int Heartbeat::coordinator() const {
  return std::ranges::find_if(states_,
                              [](const auto& entry) {
                                return entry.second.state != dead && entry.second.state != silent;
                              })
      ->first;
}

bool Heartbeat::has_concluded() const {
  if (coordinator() != rank_) return false;
  if (std::ssize(states_) == size_ && ranks_in(states_, busy).empty()) return true;
  return monotonic_s() >
         calling_from_s_ + (states_.at(rank_).signal != 0 ? kSignalWindowS : kWindowS);
}

// Of two sides that cannot hear each other the larger speaks, and of equal ones rank 0's. A signal
// leaves no time for that.
double Heartbeat::deferral_s() const {
  if (channel_ == nullptr) return kGraceS * std::min(rank_, 8);
  const std::vector<int> absent = ranks_in(states_, silent);
  const bool lacks_rank_0 = !absent.empty() && absent[0] == 0;
  const bool is_outnumbered = 2 * std::ssize(absent) + (lacks_rank_0 ? 1 : 0) > size_;
  const bool yields = states_.at(rank_).signal != 0 ? lacks_rank_0 : is_outnumbered;
  return yields || one_has_left_ ? kGraceS : 0;
}

}  // namespace synclab
