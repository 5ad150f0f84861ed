// Each rank's end of recording. Records go to memory, and between steps on to rank 0 in packets,
// with no collective and no waiting, so a dead rank holds back no records but its own.
#pragma once

#include <functional>
#include <list>
#include <optional>
#include <string>

#include "comm/transport.h"
#include "record/aligned_clock.h"
#include "record/collector.h"
#include "record/packet.h"

namespace synclab {

class Recorder : public Interface {
 public:
  // Collective. Rank 0 brings the collector, the others null. At the end, `describe_rank` fills in
  // what only the launcher knows.
  Recorder(Transport& transport, Collector* collector,
           std::function<void(RankRecord&)> describe_rank = {});

  int rank() const { return transport_.rank(); }

  // Collective.
  void align_clocks();
  double aligned(double local_s) const { return clock_.aligned(local_s); }

  // Collective. Does `work` in a pause that is in no recorded time; see AlignedClock.
  template <class Work>
  void pause_for(bool in_step, Work work) {
    const double stopped_s = transport_.context().now_s();
    work();
    clock_.end_pause(stopped_s, in_step);
  }

  // The first of `count` ids for operations. Ranks that take them alike get the same ones.
  int64_t take_operation_ids(int64_t count) {
    next_operation_id_ += count;
    return next_operation_id_ - count;
  }

  // Only rank 0's attributes count.
  void set(const std::string& group, const Attributes& attributes);

  void add(const Record& record);
  void add_span(const SpanRecord& span);

  // Only rank 0's counts.
  void add_held_out(const HeldOutRecord& record) {
    if (collector_ != nullptr) collector_->add_held_out(record);
  }

  // Once all of a step's or iteration's messages have ended. All ranks call this equally often.
  void add_messages(int64_t row, int64_t step, bool timed);

  void add_rank(std::optional<uint64_t> checksum);

  // Outside every timed region: calls add_records(), then ships, collects and writes what is due.
  template <class AddRecords>
  void between_steps(AddRecords add_records) {
    const double start_s = transport_.context().now_s();
    add_records();
    do_what_is_due(start_s);
    recording_s_ += transport_.context().now_s() - start_s;
  }

  // Collective. Afterwards the collector has every record.
  void finish();

 private:
  struct PacketInFlight {
    Packet packet;
    Request request;
  };

  void do_what_is_due(double now_s);
  void ship(bool last);
  void collect();
  void listen(PacketInFlight& in_flight, int peer);

  Transport& transport_;
  Collector* collector_;
  std::function<void(RankRecord&)> describe_rank_;
  AlignedClock clock_;
  int64_t next_operation_id_ = 0;
  double recording_s_ = 0;
  double next_shipment_s_ = 0;

  Packet filling_;
  std::list<PacketInFlight> outgoing_;
  std::vector<PacketInFlight> incoming_;  // on rank 0, by peer
  std::vector<int> still_talking_;
};

}  // namespace synclab
