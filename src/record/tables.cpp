#include "record/tables.h"

#include <algorithm>
#include <stdexcept>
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

Table Table::only(const std::vector<std::string>& names) const {
  Table part{path, description, record_bytes, {}};
  for (const std::string& name : names) {
    const auto found = std::ranges::find(columns, name, &Column::name);
    if (found == columns.end()) throw std::logic_error(path + " has no column " + name);
    part.columns.push_back(*found);
  }
  return part;
}

// The tables are never destroyed, since a job can end while the process exits.
template <>
const Table& table_of<StepRecord>() {
  using R = StepRecord;
  static const Table& table = *new Table{
      "/steps",
      "a row for each step and worker",
      sizeof(R),
      {column("step", &R::step, "index", "the step, from 0"),
       column("rank", &R::rank, "index", "the worker's rank"),
       column("samples", &R::samples, "count",
              "sequences that this worker computed; of the workers that share one replica, one "
              "counts them"),
       column("loss", &R::loss, "nat", "mean loss of this worker's tokens; NaN if it had none"),
       column("weight", &R::weight, "ratio",
              "the factor that the servers' policy put on this gradient; 0 if it was dropped"),
       column("late", &R::late, "flag",
              "1 if the step went on without this worker, as backup workers allow; a worker has no "
              "row for a step that it left out"),
       column("reported", &R::reported, "flag",
              "0 if the run ended before all ranks reported this step"),
       column("batch_loss", &R::batch_loss, "nat",
              "mean loss of the whole batch; NaN if not reported, or without arithmetic"),
       column("grad_norm", &R::grad_norm, "1",
              "norm of batch_loss's gradient, before clipping; NaN under async and local steps"),
       column("start_s", &R::start_s, "s", "start of the step since the run began, less pauses"),
       column("step_s", &R::step_s, "s", "duration of the step: compute_s + exposed_s + bubble_s"),
       column("compute_s", &R::compute_s, "s",
              "forward, backward, update_s, encode_s and any --delay"),
       column("exposed_s", &R::exposed_s, "s",
              "communication that computation did not hide: waits, and progress made on the "
              "compute thread, with any update that is fused into a reduction"),
       column("bubble_s", &R::bubble_s, "s",
              "waits for other stages of a pipeline, and for their activations to arrive"),
       column("update_s", &R::update_s, "s", "optimiser passes that were not fused"),
       column("encode_s", &R::encode_s, "s",
              "encoding and decoding for --compress, and for --wire fp8 and int8; sums on the way "
              "are not in it"),
       column(
           "forward_s", &R::forward_s, "s",
           "in a PyTorch script, from the start to the end of DDP's last forward pass; else NaN"),
       column("launch_s", &R::launch_s, "s",
              "the host's time to launch forward and backward on a GPU; else NaN"),
       column("staging_s", &R::staging_s, "s",
              "copies through pinned memory, both directions added; they overlap the rest")}};
  return table;
}

template <>
const Table& table_of<SpanRecord>() {
  using R = SpanRecord;
  static const Table& table = *new Table{
      "/spans",
      "in training, a row for each stretch of a step in which a rank did one thing; but for serve, "
      "a worker's rows fill its step",
      sizeof(R),
      {column("step", &R::step, "index", "the step"), column("rank", &R::rank, "index", "the rank"),
       column(
           "activity", &R::activity, "text",
           "forward, backward, recompute, update, encode, delay, other, wait (exposed_s), bubble, "
           "or serve: a server's sums and updates, which run beside the rest"),
       column("start_s", &R::start_s, "s", "since the run began, less pauses"),
       column("duration_s", &R::duration_s, "s",
              "its length; where a step has many short spans, neighbours of a kind are added up"),
       column("pass", &R::pass, "text",
              "forward, backward or recompute if it lies within one; else empty"),
       column("micro_batch", &R::micro_batch, "index", "of that pass; else -1"),
       column(
           "operation", &R::operation, "text",
           "what a wait or a bubble is for: as in /operations, or receive, barrier, norm, loads, "
           "replicas, share, progress or reused"),
       column("bucket", &R::bucket, "index", "of that operation; -1 for none, or for several"),
       column("layer", &R::layer, "index", "likewise"),
       column("peer", &R::peer, "index", "the rank of a bubble's send or receive; else -1")}};
  return table;
}

template <>
const Table& table_of<HeldOutRecord>() {
  using R = HeldOutRecord;
  static const Table& table = *new Table{
      "/held_out",
      "with --eval-every, a row for each evaluation",
      sizeof(R),
      {column("step", &R::step, "count", "the steps that were done"),
       column("loss", &R::loss, "nat", "mean loss of the held-out tokens"),
       column("time_s", &R::time_s, "s", "since this run's first step began, less pauses"),
       column("bytes_sent", &R::bytes_sent, "B",
              "by all ranks together in that time; -1 if a library sent them")}};
  return table;
}

template <>
const Table& table_of<MemoryRecord>() {
  using R = MemoryRecord;
  static const Table& table = *new Table{
      "/memory",
      "in training, a row for each rank: its place, and the sizes of its arrays, computed from the "
      "options",
      sizeof(R),
      {column("rank", &R::rank, "index", "the rank"),
       column("replica", &R::replica, "index", "its part of the batch; -1 if it only serves"),
       column("stage", &R::stage, "index", "its stage of the pipeline"),
       column("slice", &R::slice, "index", "its tensor-parallel rank"),
       column("parameters", &R::parameters, "B",
              "the weights that it computes with, and any master weights"),
       column("gradients", &R::gradients, "B", "gradients"),
       column("optimizer", &R::optimizer, "B", "the optimiser's state"),
       column("activations", &R::activations, "B",
              "of all the micro-batches that it has under way"),
       column("buffers", &R::buffers, "B",
              "wire formats, a server's sums, tokens and activations in transit, attention's "
              "workspace")}};
  return table;
}

template <>
const Table& table_of<UpdateRecord>() {
  using R = UpdateRecord;
  static const Table& table = *new Table{
      "/updates",
      "under every policy but bsp, a row for each gradient of a worker and server that applied it",
      sizeof(R),
      {column("step", &R::step, "index", "the step whose samples it is from"),
       column("rank", &R::rank, "index", "the worker"),
       column("server", &R::server, "index", "the server's rank"),
       column("staleness", &R::staleness, "count",
              "updates between the worker's pull and this one, for the chunk with most; an update "
              "is a step under ssp, and one worker's push under async")}};
  return table;
}

template <>
const Table& table_of<OperationRecord>() {
  using R = OperationRecord;
  static const Table& table = *new Table{
      "/operations",
      "a row for each operation and participating rank",
      sizeof(R),
      {column("id", &R::id, "index", "the same in all the rows of one operation"),
       column("step", &R::step, "index", "the step, or a benchmark's iteration"),
       column("rank", &R::rank, "index", "the rank"),
       column("participants", &R::participants, "count", "ranks that brought data"),
       column("operation", &R::operation, "text",
              "a collective, push-pull, dispatch, combine or send"),
       column("parallelism", &R::parallelism, "text",
              "the kind that it serves: data, tensor, pipeline or expert"),
       column("algorithm", &R::algorithm, "text",
              "the backend as --sync names it, or what auto chose"),
       column("pass", &R::pass, "text", "forward, backward or recompute; empty in a benchmark"),
       column("bucket", &R::bucket, "index",
              "the bucket, of which backward completes 0 first; -1 for tokens and activations"),
       column("layer", &R::layer, "index", "the layer of tokens or activations; else -1"),
       column("bytes", &R::bytes, "B", "size of the buffer"),
       column("queued_s", &R::queued_s, "s", "wait before start_s for the previous operation"),
       column("start_s", &R::start_s, "s", "this rank's arrival since the run began, less pauses"),
       column("skew_s", &R::skew_s, "s",
              "from this rank's arrival to the last participant's; NaN if one never reported"),
       column("transfer_s", &R::transfer_s, "s", "the rest of the operation"),
       column("algbw_gbs", &R::algbw_gbs, "GB/s", "bytes / transfer_s")}};
  return table;
}

template <>
const Table& table_of<TrafficRecord>() {
  using R = TrafficRecord;
  static const Table& table = *new Table{
      "/traffic",
      "a row for each pair of ranks that talked and purpose; a library's own collective is not "
      "seen",
      sizeof(R),
      {column("src", &R::src, "index", "the sending rank"),
       column("dst", &R::dst, "index", "the receiving rank"),
       column("purpose", &R::purpose, "text",
              "gradients (parameters pulled from a server too), tokens or activations"),
       column("bytes", &R::bytes, "B", "payload over the whole run, a benchmark's warm-up too"),
       column("messages", &R::messages, "count", "messages that carried it"),
       column("contention_s", &R::contention_s, "s",
              "the sum of its timed messages' contention_s, as /messages describes it")}};
  return table;
}

template <>
const Table& table_of<MessageRecord>() {
  using R = MessageRecord;
  static const Table& table =
      *new Table{"/messages",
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
  static const Table& table = *new Table{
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
              "of the port or of the link inside the node, whichever is busier"),
       column("flows", &R::flows, "count", "messages under way at once, on average")}};
  return table;
}

template <>
const Table& table_of<LinkRecord>() {
  using R = LinkRecord;
  static const Table& table = *new Table{
      "/links",
      "a row for each direction of each link: means over the steps or iterations",
      sizeof(R),
      {column("row", &R::row, "index", "the row of /bench; 0 in training"),
       column("name", &R::name, "text", "for people"),
       column("kind", &R::kind, "text", "port, uplink, pcie, inside or site"),
       column("spine", &R::spine, "index",
              "to which an uplink leads, if there are several; else -1"),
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
const Table& table_of<LinkLoadRecord>() {
  using R = LinkLoadRecord;
  static const Table& table = *new Table{
      "/link_loads",
      "a row for each stretch of a step or iteration and each direction of an uplink or a site's "
      "link; unless each rank uses one link of its own, also of the 8 busiest of each other kind",
      sizeof(R),
      {column("row", &R::row, "index", "the row of /bench; 0 in training"),
       column("step", &R::step, "index", "the step or iteration"),
       column("name", &R::name, "text", "the link's, as in /links"),
       column("start_s", &R::start_s, "s", "start of the stretch, aligned clocks"),
       column("duration_s", &R::duration_s, "s", "its length"),
       column("bytes", &R::bytes, "B", "payload, with each message spread evenly over its time"),
       column("utilisation", &R::utilisation, "1", "those bytes over what the link could carry"),
       column("flows", &R::flows, "count", "messages under way at once, on average")}};
  return table;
}

template <>
const Table& table_of<BenchRecord>() {
  using R = BenchRecord;
  static const Table& table = *new Table{
      "/bench",
      "a row for each timed iteration and rank",
      sizeof(R),
      {column("row", &R::row, "index", "the row of the summary: one size and backend"),
       column("sync", &R::sync, "text", "the backend"),
       column("algorithm", &R::algorithm, "text", "the same, or what auto chose"),
       column("bytes", &R::bytes, "B", "size of the buffer"),
       column("iteration", &R::iteration, "index", "from 0, after the warm-up"),
       column("rank", &R::rank, "index", "the rank"),
       column("worker", &R::worker, "flag", "0 for a rank that only serves"),
       column("start_s", &R::start_s, "s", "this rank's arrival since the run began, less pauses"),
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
const Table& table_of<ExchangeRecord>() {
  using R = ExchangeRecord;
  static const Table& table = *new Table{
      "/exchange",
      "a row for each dispatch with its combine, and rank; skew_s, counts_s, dispatch_s, "
      "compute_s, "
      "combine_skew_s and combine_s follow one another",
      sizeof(R),
      {column("id", &R::id, "index", "the dispatch's in /operations; the combine has the next"),
       column("row", &R::row, "index", "the row of a benchmark's summary; 0 in training"),
       column("exchange", &R::exchange, "text", "the exchange"),
       column("step", &R::step, "index", "the step, or a benchmark's iteration"),
       column("layer", &R::layer, "index", "the layer of the model, or of the --routing file"),
       column("pass", &R::pass, "text", "forward, backward or recompute; empty in a benchmark"),
       column("part", &R::part, "index", "counts a step's micro-batches and their parts"),
       column("rank", &R::rank, "index", "the rank"),
       column("participants", &R::participants, "count", "ranks that share the experts"),
       column("tokens", &R::tokens, "count", "this rank's own"),
       column("routes_sent", &R::routes_sent, "count", "its token-expert pairs, after dropping"),
       column("dropped", &R::dropped, "count", "its pairs that exceeded the capacity"),
       column("routes_received", &R::routes_received, "count", "pairs that its experts got"),
       column("padding", &R::padding, "count", "rows that they got beside those"),
       column("busiest_expert", &R::busiest_expert, "index", "the one that got most; -1 for none"),
       column("busiest_routes", &R::busiest_routes, "count", "what that got on this rank"),
       column("logical_bytes", &R::logical_bytes, "B", "a row for each route sent, even to itself"),
       column("inside_node_bytes", &R::inside_node_bytes, "B",
              "rows that the dispatch sent to other ranks of its node; as many come back"),
       column("cross_node_bytes", &R::cross_node_bytes, "B", "likewise to other nodes"),
       column("buffer_bytes", &R::buffer_bytes, "B",
              "the exchange's arrays; all layers share them"),
       column("wrong", &R::wrong, "count",
              "tokens that came back wrong in a benchmark; iteration 0 has the warm-up's too"),
       column("start_s", &R::start_s, "s", "this rank's arrival since the run began, less pauses"),
       column("skew_s", &R::skew_s, "s",
              "from there to the last participant's; NaN if one never reported"),
       column("counts_s", &R::counts_s, "s", "swapping counts, free of skew"),
       column("dispatch_s", &R::dispatch_s, "s", "the rest of the dispatch, free of skew"),
       column("compute_s", &R::compute_s, "s", "the experts' work; a benchmark's only scale rows"),
       column("combine_start_s", &R::combine_start_s, "s", "this rank's arrival at the combine"),
       column("combine_skew_s", &R::combine_skew_s, "s", "from there to the last participant's"),
       column("combine_s", &R::combine_s, "s", "the rest of the combine"),
       column("dispatch_packing_s", &R::dispatch_packing_s, "s",
              "the part of the dispatch that sorts routes and copies rows, into mapped memory too"),
       column("combine_packing_s", &R::combine_packing_s, "s",
              "the part of the combine that sums rows, from mapped memory too"),
       column("inside_node_gbs", &R::inside_node_gbs, "GB/s", "inside_node_bytes / dispatch_s"),
       column("cross_node_gbs", &R::cross_node_gbs, "GB/s", "cross_node_bytes / dispatch_s"),
       column("aux_loss", &R::aux_loss, "nat",
              "these tokens' share of the step's auxiliary loss, in the forward pass; else NaN"),
       column("z_loss", &R::z_loss, "nat", "likewise of the router's z-loss")}};
  return table;
}

template <>
const Table& table_of<ExpertRecord>() {
  using R = ExpertRecord;
  static const Table& table = *new Table{
      "/experts",
      "a row for each step, layer and expert, over all workers",
      sizeof(R),
      {column("step", &R::step, "index", "the step, or a benchmark's iteration"),
       column("layer", &R::layer, "index", "the layer of the model, or of the --routing file"),
       column("expert", &R::expert, "index", "the expert"),
       column("rank", &R::rank, "index", "the first rank that has a copy of it"),
       column("routed", &R::routed, "count", "tokens routed to it, before dropping"),
       column("dropped", &R::dropped, "count", "those of them that exceeded the capacity")}};
  return table;
}

template <>
const Table& table_of<RouteRecord>() {
  using R = RouteRecord;
  static const Table& table = *new Table{
      "/routes",
      "with --trace-routes, a row for each step, layer, token and expert that it chose",
      sizeof(R),
      {column("step", &R::step, "index", "the step, or a benchmark's iteration"),
       column("layer", &R::layer, "index", "the layer"),
       column("rank", &R::rank, "index", "the token's rank"),
       column("token", &R::token, "index", "its number in the step's whole batch"),
       column("expert", &R::expert, "index", "the expert"),
       column("expert_rank", &R::expert_rank, "index", "where it was sent; -1 if it was dropped"),
       column("weight", &R::weight, "1", "of that expert's result")}};
  return table;
}

template <>
const Table& table_of<RankRecord>() {
  using R = RankRecord;
  static const Table& table = *new Table{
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
