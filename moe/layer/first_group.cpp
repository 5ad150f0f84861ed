#include "moe/layer/first_group.h"

namespace synclab::moe {
namespace {

// The ranks that hold the same experts as `rank`, that of the first group first.
Group counterparts_of(const Setup& setup, int rank) {
  const int worker = setup.workers.index_of(rank);
  const int first = worker - worker % setup.dp_size();
  std::vector<int> ranks;
  for (int replica = worker % setup.ep_size(); replica < setup.dp_size();
       replica += setup.ep_size())
    ranks.push_back(setup.workers[first + replica]);
  return Group(std::move(ranks));
}

}  // namespace

FirstGroup::FirstGroup(Transport& transport, const Setup& setup)
    : transport_(transport),
      meeting_(transport, counterparts_of(setup, transport.rank()),
               {Channel::tokens, Tag::kSlots - 1}, 0),
      round_trips_(meeting_.queue().shared<std::vector<RoundTrip>>(
          "round trips", [] { return std::vector<RoundTrip>(); })) {}

// An operation without traffic ends as soon as its last member has joined, and wakes them all.
void FirstGroup::meet() {
  meeting_.join(nullptr, [&](auto /*parts*/) {
    return sim::CoarseOperation{
        {TrafficPattern::Builder().build(meeting_.queue().topology()), 0, 0}};
  });
}

void FirstGroup::publish(const Stamp& start, std::span<const ExchangeRecord> records) {
  round_trips_.push_back({transport_.context().now_s() - start.time_s(transport_.device()),
                          {records.begin(), records.end()}});
  meeting_.advance();  // forgets the meeting before, for which this rank did not wait
  meet();
}

std::vector<ExchangeRecord> FirstGroup::follow() {
  Device& device = transport_.device();
  const Stamp start(transport_);
  meet();
  const auto what = [] { return "waiting for the first group of experts"; };
  transport_.wait_until([&] { return meeting_.advance(); }, what);
  transport_.wait_until([&] { return device.reached(start.event()); }, what);

  // A rank that began later than the first group's ends that much later.
  const RoundTrip& trip = round_trips_[followed_++];
  const double left_s = start.time_s(device) + trip.time_s - transport_.context().now_s();
  if (left_s > 0) device.occupy(Stream::compute, {.exact_s = left_s});
  return trip.records;
}

}  // namespace synclab::moe
