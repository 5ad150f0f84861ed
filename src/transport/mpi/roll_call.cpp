#include "transport/mpi/roll_call.h"

#include <poll.h>

#include <algorithm>
#include <bit>
#include <utility>

#include "core/host.h"

namespace synclab {
namespace {

using enum Standing::State;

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
  Standing::State state = busy;
  bool dismisses = false;
  int16_t unused = 0;
};

std::string encode(const Standing& standing, bool dismisses = false) {
  constexpr size_t kMostPeers = 256;  // more are as good as all
  const auto peers = standing.peers.size() > kMostPeers ? 0 : std::ssize(standing.peers);
  const Head head{standing.step,  standing.signal, standing.fault, static_cast<int32_t>(peers),
                  standing.state, dismisses};
  std::string bytes(reinterpret_cast<const char*>(&head), sizeof head);
  if (peers > 0)
    bytes.append(reinterpret_cast<const char*>(standing.peers.data()), peers * sizeof(int));
  return bytes + standing.place + '\0' + standing.error;
}

// With whether it dismisses. Nothing for a greeting.
std::optional<std::pair<Standing, bool>> decode(std::string_view bytes) {
  Head head;
  if (bytes.size() < sizeof head) return std::nullopt;
  std::memcpy(&head, bytes.data(), sizeof head);
  bytes.remove_prefix(sizeof head);
  Standing standing{head.state, "", {}, head.step, head.signal, head.fault};
  for (; head.peers-- > 0 && bytes.size() >= sizeof(int); bytes.remove_prefix(sizeof(int))) {
    std::memcpy(&standing.peers.emplace_back(), bytes.data(), sizeof(int));
  }
  standing.place = bytes.substr(0, bytes.find('\0'));
  standing.error = bytes.substr(std::min(bytes.size(), standing.place.size() + 1));
  return std::pair(std::move(standing), head.dismisses);
}

}  // namespace

// At first a rank tells only rank 0, and the higher it is the longer, so that few ever call all.
RollCall::RollCall(const SideChannel* channel, int rank, double timeout_s,
                   std::function<Standing()> mine)
    : channel_(channel),
      rank_(rank),
      size_(channel != nullptr ? channel->size() : 1),
      timeout_s_(timeout_s),
      mine_(std::move(mine)),
      calling_from_s_(monotonic_s() + 0.02 * std::bit_width(static_cast<unsigned>(rank))) {}

RollCall::Outcome RollCall::hold() {
  while (true) {
    listen();
    if (dismissal_) return *dismissal_;
    if (has_concluded()) break;
    take_turn();
  }
  for (int rank = 0; channel_ != nullptr && rank < size_; ++rank) {
    standings_.try_emplace(rank, Standing{silent});
  }
  return {explain(standings_, timeout_s_), true, !ranks_in(standings_, timed_out).empty(),
          deferral_s()};
}

RollCall::Outcome RollCall::defer(const Outcome& outcome) {
  for (const double end_s = monotonic_s() + outcome.defer_s; monotonic_s() < end_s; take_turn()) {
    listen();
    if (dismissal_) return *dismissal_;
  }
  return outcome;
}

void RollCall::dismiss(const Error& error) const {
  constexpr int kCopies = 3;
  const std::string bytes = encode({.fault = error.fault(), .error = error.what()}, true);
  for (int i = 0; channel_ != nullptr && i < kCopies * size_; ++i) {
    if (i % size_ != rank_) channel_->send(i % size_, bytes);
  }
}

void RollCall::take_turn() {
  constexpr int kLookMs = 5;  // at this rank's own standing
  if (channel_ != nullptr) speak();
  pollfd wish{.fd = channel_ != nullptr ? channel_->descriptor() : -1, .events = POLLIN};
  ::poll(&wish, 1, kLookMs);
}

// Closed ports come first: a chair that has left has sent its dismissal before.
void RollCall::listen() {
  standings_[rank_] = mine_();
  if (channel_ == nullptr) return;
  const double now_s = monotonic_s();
  const int chair_before = chair();
  const std::vector<int> closed = channel_->take_closed_ports();
  while (const auto datagram = channel_->take()) {
    const auto decoded = decode(datagram->text);
    if (!decoded) continue;
    const auto& [standing, dismisses] = *decoded;
    if (dismisses) dismissal_ = {{standing.fault, standing.error}, false};
    if (Standing& known = standings_[datagram->sender]; known.state != dead) known = standing;
    heard_s_[datagram->sender] = now_s;
    calling_from_s_ = std::min(calling_from_s_, now_s);
  }
  for (const int rank : closed) {
    one_has_left_ = one_has_left_ || heard_s_.contains(rank);
    standings_[rank] = {dead};
  }
  if (const int lowest = chair();
      lowest != rank_ && now_s - heard_s_[lowest] > std::max(timeout_s_, kChairWorksS)) {
    standings_.erase(lowest);
  }
  if (chair_before != rank_ && chair() == rank_) calling_from_s_ = now_s;
}

void RollCall::speak() {
  const double now_s = monotonic_s();
  int to = chair();
  if (to == rank_) to = now_s < calling_from_s_ ? 0 : kEveryone;
  const std::string bytes = encode(standings_[rank_]);
  if (bytes == said_ && to == said_to_ && now_s < repeat_at_s_) return;
  for (int rank = 0; rank < size_; ++rank) {
    if (rank != rank_ && (to == rank || to == kEveryone)) channel_->send(rank, bytes);
  }
  said_ = bytes;
  said_to_ = to;
  repeat_at_s_ = now_s + kRepeatS;
}

int RollCall::chair() const {
  return std::ranges::find_if(standings_,
                              [](const auto& entry) {
                                return entry.second.state != dead && entry.second.state != silent;
                              })
      ->first;
}

bool RollCall::has_concluded() const {
  if (chair() != rank_) return false;
  if (std::ssize(standings_) == size_ && ranks_in(standings_, busy).empty()) return true;
  return monotonic_s() >
         calling_from_s_ + (standings_.at(rank_).signal != 0 ? kSignalWindowS : kWindowS);
}

// Of two sides that cannot hear each other the larger speaks, and of equal ones rank 0's. A signal
// leaves no time for that.
double RollCall::deferral_s() const {
  if (channel_ == nullptr) return kGraceS * std::min(rank_, 8);
  const std::vector<int> absent = ranks_in(standings_, silent);
  const bool lacks_rank_0 = !absent.empty() && absent[0] == 0;
  const bool is_outnumbered = 2 * std::ssize(absent) + (lacks_rank_0 ? 1 : 0) > size_;
  const bool yields = standings_.at(rank_).signal != 0 ? lacks_rank_0 : is_outnumbered;
  return yields || one_has_left_ ? kGraceS : 0;
}

}  // namespace synclab
