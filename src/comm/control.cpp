#include "comm/control.h"

namespace synclab {
namespace {

constexpr Tag kValue{Channel::control, 0};
constexpr Tag kBarrier{Channel::control, 1};

}  // namespace

void Control::send(int peer, double value, const char* what) { send(peer, {&value, 1}, what); }

double Control::receive(int peer, const char* what) {
  double value = 0;
  receive(peer, {&value, 1}, what);
  return value;
}

void Control::send(int peer, std::span<double> values, const char* what) {
  transport_.send(outgoing_, peer, kValue, Buffer::of(values));
  transport_.wait(outgoing_, what);
}

void Control::receive(int peer, std::span<double> values, const char* what) {
  transport_.receive(incoming_, peer, kValue, Buffer::of(values));
  transport_.wait(incoming_, what);
}

// Dissemination: after the round with distance d, a rank has heard of the 2d ranks before it.
void Control::barrier(const Group& group, const char* what) {
  const int n = group.size();
  const int me = group.index_of(transport_.rank());
  for (int distance = 1; distance < n; distance *= 2) {
    transport_.receive(incoming_, group[(me - distance + n) % n], kBarrier, {});
    transport_.send(outgoing_, group[(me + distance) % n], kBarrier, {});
    transport_.wait(incoming_, what);
    transport_.wait(outgoing_, what);
  }
}

// Up a binary tree and down again.
void Control::sum(const Group& group, std::span<double> values, const char* what) {
  const int me = group.index_of(transport_.rank());
  const Range children = Range{2 * int64_t{me} + 1, 2}.overlap({0, group.size()});
  const auto child = [&](int64_t i) { return group[static_cast<int>(children.begin + i)]; };
  theirs_.resize(values.size());
  for (int64_t i = 0; i < children.count; ++i) {
    receive(child(i), theirs_, what);
    std::ranges::transform(values, theirs_, values.begin(), std::plus());
  }
  if (me > 0) {
    send(group[(me - 1) / 2], values, what);
    receive(group[(me - 1) / 2], values, what);
  }
  for (int64_t i = 0; i < children.count; ++i) send(child(i), values, what);
}

}  // namespace synclab
