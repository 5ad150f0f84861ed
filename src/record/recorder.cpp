#include "record/recorder.h"

#include <fmt/core.h>

#include <utility>

#include "core/text.h"

namespace synclab {
namespace {

constexpr double kShipmentS = 0.25;
constexpr Tag kTag{Channel::records, 0};

}  // namespace

Recorder::Recorder(Transport& transport, Collector* collector,
                   std::function<void(RankRecord&)> describe_rank)
    : transport_(transport),
      collector_(collector),
      describe_rank_(std::move(describe_rank)),
      clock_(transport) {
  transport.traffic().keep_ends();
  if (collector_ == nullptr) return;
  incoming_.resize(transport.size());
  for (int peer = 1; peer < transport.size(); ++peer) {
    still_talking_.push_back(peer);
    listen(incoming_[peer], peer);
  }
}

void Recorder::align_clocks() {
  between_steps([&] {
    clock_.align();
    set("/environment", {{"clock_error_bound_s", clock_.error_bound_s()}});
  });
}

void Recorder::set(const std::string& group, const Attributes& attributes) {
  if (collector_ != nullptr) collector_->set(group, attributes);
}

void Recorder::add(const Record& record) {
  if (collector_ != nullptr) {
    collector_->add(record);
    return;
  }
  filling_.add(record);
  if (!filling_.has_room()) ship(false);
}

void Recorder::add_span(const SpanRecord& span) {
  if (collector_ != nullptr) return collector_->add_span(span);
  filling_.add_span(span);
  if (!filling_.has_room()) ship(false);
}

void Recorder::add_messages(int64_t row, int64_t step, bool timed) {
  std::vector<MessageEnd>& ends = transport_.traffic().ends();
  for (MessageEnd& end : ends) {
    end.posted_s = aligned(end.posted_s);
    end.ended_s = aligned(end.ended_s);
    add(end);
  }
  ends.clear();
  add(RoundEnd{rank(), row, step, timed});
}

void Recorder::add_rank(std::optional<uint64_t> checksum) {
  RankRecord record{.rank = rank(),
                    .host = transport_.context().hosts()[rank()],
                    .node = transport_.nodes()[rank()],
                    .recording_s = recording_s_,
                    .checksum = Label(checksum ? fmt::format("{:016x}", *checksum) : "")};
  if (describe_rank_) describe_rank_(record);
  add(record);
}

void Recorder::finish() {
  if (collector_ == nullptr) ship(true);
  transport_.wait_until(
      [&] {
        collect();
        return still_talking_.empty() && outgoing_.empty();
      },
      [&] {
        return "collecting the records of " +
               name_ranks(collector_ != nullptr ? still_talking_ : std::vector{rank()});
      });
}

void Recorder::do_what_is_due(double now_s) {
  if (!filling_.empty() && now_s >= next_shipment_s_) {
    next_shipment_s_ = now_s + kShipmentS;
    ship(false);
  }
  collect();
  if (collector_ != nullptr) collector_->flush_if_due();
}

void Recorder::ship(bool last) {
  filling_.last = last;
  PacketInFlight& in_flight = outgoing_.emplace_back(PacketInFlight{filling_, {}});
  transport_.send(in_flight.request, 0, kTag, Buffer::of_one(in_flight.packet));
  filling_.clear();
}

// Takes in the packets that have come, and lets go of those that have left.
void Recorder::collect() {
  for (bool more = true; more;) {
    more = transport_.progress_all();
    std::erase_if(still_talking_, [&](int peer) {
      PacketInFlight& in_flight = incoming_[peer];
      if (!in_flight.request.done()) return false;
      more = true;
      in_flight.packet.for_each([&](const auto& record) { collector_->add(record); },
                                [&](const SpanRecord& span) { collector_->add_span(span); });
      if (in_flight.packet.last) return true;
      listen(in_flight, peer);
      return false;
    });
  }
  outgoing_.remove_if([](const PacketInFlight& in_flight) { return in_flight.request.done(); });
}

void Recorder::listen(PacketInFlight& in_flight, int peer) {
  transport_.receive(in_flight.request, peer, kTag, Buffer::of_one(in_flight.packet));
}

}  // namespace synclab
