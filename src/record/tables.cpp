#include "record/tables.h"

#include <type_traits>

namespace synclab {
namespace {

template <class R, class T>
Column column(const char* name, T R::*member, const char* unit, const char* description) {
  const R record{};
  const auto offset =
      reinterpret_cast<const char*>(&(record.*member)) - reinterpret_cast<const char*>(&record);
  ColumnType type = ColumnType::label;
  if constexpr (std::is_same_v<T, int64_t>) type = ColumnType::integer;
  if constexpr (std::is_same_v<T, double>) type = ColumnType::real;
  return {name, type, static_cast<size_t>(offset), sizeof(T), unit, description};
}

}  // namespace

template <>
const Table& table_of<StepRecord>() {
  using R = StepRecord;
  static const Table table{
      "/steps",
      "a row for each step and worker",
      sizeof(R),
      {column("step", &R::step, "index", "the step, from 0"),
       column("rank", &R::rank, "index", "the worker's rank"),
       column("samples", &R::samples, "count", "sequences that this worker computed"),
       column("loss", &R::loss, "nat", "mean loss of this worker's tokens; NaN if it had none"),
       column("reported", &R::reported, "flag",
              "0 if the run ended before all ranks reported this step"),
       column("batch_loss", &R::batch_loss, "nat",
              "mean loss of the whole batch; NaN if not reported, or without arithmetic"),
       column("grad_norm", &R::grad_norm, "1", "norm of batch_loss's gradient, before clipping"),
       column("start_s", &R::start_s, "s", "start of the step since the run began, aligned clocks"),
       column("step_s", &R::step_s, "s", "duration of the step: compute_s + exposed_s"),
       column("compute_s", &R::compute_s, "s", "forward, backward, update_s and any --delay"),
       column("exposed_s", &R::exposed_s, "s",
              "communication that computation did not hide: waits, and progress made on the "
              "compute thread, with any update that is fused into a reduction"),
       column("update_s", &R::update_s, "s", "optimiser passes that were not fused"),
       column("launch_s", &R::launch_s, "s",
              "the host's time to launch forward and backward on a GPU; else NaN"),
       column("staging_s", &R::staging_s, "s",
              "copies through pinned memory, both directions added; they overlap the rest")}};
  return table;
}

template <>
const Table& table_of<OperationRecord>() {
  using R = OperationRecord;
  static const Table table{
      "/operations",
      "a row for each operation and participating rank",
      sizeof(R),
      {column("id", &R::id, "index", "the same in all the rows of one operation"),
       column("step", &R::step, "index", "the step, or a benchmark's iteration"),
       column("rank", &R::rank, "index", "the rank"),
       column("participants", &R::participants, "count", "ranks that brought data"),
       column("operation", &R::operation, "text", "all-reduce or push-pull"),
       column("algorithm", &R::algorithm, "text", "the backend, as --sync names it"),
       column("pass", &R::pass, "text", "forward or backward; empty in a benchmark"),
       column("bucket", &R::bucket, "index", "the bucket; 0 is the first that backward completes"),
       column("bytes", &R::bytes, "B", "size of the buffer"),
       column("queued_s", &R::queued_s, "s", "wait before start_s for the previous operation"),
       column("start_s", &R::start_s, "s",
              "this rank's arrival since the run began, aligned clocks"),
       column("skew_s", &R::skew_s, "s",
              "from this rank's arrival to the last participant's; NaN if one never reported"),
       column("transfer_s", &R::transfer_s, "s", "the rest of the operation"),
       column("algbw_gbs", &R::algbw_gbs, "GB/s", "bytes / transfer_s")}};
  return table;
}

template <>
const Table& table_of<TrafficRecord>() {
  using R = TrafficRecord;
  static const Table table{
      "/traffic",
      "a row for each pair of ranks that talked and purpose; a library's own collective is not "
      "seen",
      sizeof(R),
      {column("src", &R::src, "index", "the sending rank"),
       column("dst", &R::dst, "index", "the receiving rank"),
       column("purpose", &R::purpose, "text",
              "gradients (parameters pulled from a server too) or tokens"),
       column("bytes", &R::bytes, "B", "payload over the whole run, a benchmark's warm-up too"),
       column("messages", &R::messages, "count", "messages that carried it"),
       column("contention_s", &R::contention_s, "s",
              "the sum of its timed messages' contention_s, as /messages describes it")}};
  return table;
}

template <>
const Table& table_of<MessageRecord>() {
  using R = MessageRecord;
  static const Table table{
      "/messages",
      "with --trace, a row for each message of payload",
      sizeof(R),
      {column("row", &R::row, "index", "the row of /bench; 0 in training"),
       column("step", &R::step, "index", "the step or iteration"),
       column("src", &R::src, "index", "the sending rank"),
       column("dst", &R::dst, "index", "the receiving rank"),
       column("bytes", &R::bytes, "B", "payload"),
       column("purpose", &R::purpose, "text", "as in /traffic"),
       column("send_s", &R::send_s, "s", "when the sender posted it, aligned clocks"),
       column("receive_s", &R::receive_s, "s", "when the receiver posted it"),
       column("start_s", &R::start_s, "s",
              "when both had, and the pair's previous message had left"),
       column("end_s", &R::end_s, "s", "when the receiver saw it complete"),
       column("contention_s", &R::contention_s, "s",
              "end_s - start_s, less its time alone on its path")}};
  return table;
}

template <>
const Table& table_of<PortRecord>() {
  using R = PortRecord;
  static const Table table{
      "/ports",
      "a row for each stretch of a step or iteration, rank and direction",
      sizeof(R),
      {column("row", &R::row, "index", "the row of /bench; 0 in training"),
       column("step", &R::step, "index", "the step or iteration"),
       column("rank", &R::rank, "index", "the rank"),
       column("direction", &R::direction, "text", "inbound or outbound"),
       column("start_s", &R::start_s, "s", "start of the stretch, aligned clocks"),
       column("duration_s", &R::duration_s, "s", "its length"),
       column("bytes", &R::bytes, "B", "payload, with each message spread evenly over its time"),
       column("utilisation", &R::utilisation, "1",
              "of the port, or for node mates of the link inside the node"),
       column("flows", &R::flows, "count", "messages under way at once, on average")}};
  return table;
}

template <>
const Table& table_of<LinkRecord>() {
  using R = LinkRecord;
  static const Table table{
      "/links",
      "a row for each direction of each link: means over the steps or iterations",
      sizeof(R),
      {column("row", &R::row, "index", "the row of /bench; 0 in training"),
       column("name", &R::name, "text", "for people"),
       column("kind", &R::kind, "text", "port, uplink, pcie or inside"),
       column("direction", &R::direction, "text", "inbound or outbound"),
       column("first_rank", &R::first_rank, "index", "the first rank behind it"),
       column("ranks", &R::ranks, "count", "the ranks behind it"),
       column("bytes_per_s", &R::bytes_per_s, "B/s",
              "its rate: described, or measured on a pair at the start"),
       column("bytes", &R::bytes, "B", "payload in one step or iteration"),
       column("busy_s", &R::busy_s, "s", "time with a message under way"),
       column("flows", &R::flows, "count", "messages under way at once while it is busy")}};
  return table;
}

template <>
const Table& table_of<BenchRecord>() {
  using R = BenchRecord;
  static const Table table{
      "/bench",
      "a row for each timed iteration and rank",
      sizeof(R),
      {column("row", &R::row, "index", "the row of the summary: one size and backend"),
       column("sync", &R::sync, "text", "the backend"),
       column("bytes", &R::bytes, "B", "size of the buffer"),
       column("iteration", &R::iteration, "index", "from 0, after the warm-up"),
       column("rank", &R::rank, "index", "the rank"),
       column("worker", &R::worker, "flag", "0 for a rank that only serves"),
       column("start_s", &R::start_s, "s",
              "this rank's arrival since the run began, aligned clocks"),
       column("time_s", &R::time_s, "s", "from its arrival until it has the sum, skew included"),
       column("staging_s", &R::staging_s, "s",
              "copies through pinned memory, both directions added"),
       column("wrong", &R::wrong, "count",
              "elements that differ from the exact sum; iteration 0 has the warm-up's too"),
       column("bytes_sent", &R::bytes_sent, "B", "payload; -1 for a library's own collective"),
       column("bytes_received", &R::bytes_received, "B", "payload; -1 likewise"),
       column("messages_sent", &R::messages_sent, "count", "messages with payload; -1 likewise")}};
  return table;
}

template <>
const Table& table_of<RankRecord>() {
  using R = RankRecord;
  static const Table table{
      "/ranks",
      "a row for each rank that reached the end",
      sizeof(R),
      {column("rank", &R::rank, "index", "the rank"),
       column("host", &R::host, "index", "its machine, in the order of /environment's hosts"),
       column("node", &R::node, "index",
              "its node: the host, unless --ranks-per-node says otherwise"),
       column("drops", &R::drops, "count",
              "packets dropped at its node's shaped links, on a node's first rank; else -1"),
       column("retransmissions", &R::retransmissions, "count",
              "TCP segments that its shaped node sent again; likewise"),
       column("gpu", &R::gpu, "text", "the PCI address of its GPU, or empty"),
       column("port", &R::port, "text", "the network port chosen as nearest to that GPU, or empty"),
       column("checksum", &R::checksum, "text",
              "of a training worker's final parameters, or empty"),
       column("pss_bytes", &R::pss_bytes, "B", "proportional set size after the last step"),
       column("recording_s", &R::recording_s, "s", "all time spent on recording between steps")}};
  return table;
}

}  // namespace synclab
