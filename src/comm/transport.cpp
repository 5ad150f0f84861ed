// A request passes through stages, each of which waits for some transfers or for the device:
//
//   send:       [awaiting_turn] -> sending -> [awaiting_reply]
//   reduction:  (gathering -> summing), a batch of peers at a time -> [replying, likewise]
//
// A plain receive is a reduction of one term.
#include "comm/transport.h"

#include <algorithm>
#include <cstring>
#include <stdexcept>
#include <utility>

#include "comm/group.h"
#include "comm/staging/staged_fabric.h"
#include "core/error.h"
#include "core/text.h"
#include "core/units.h"
#include "device/formats.h"

namespace synclab {
namespace {

// Polling a fabric can cost a system call, so one that carries nothing urgent is polled rarely.
constexpr unsigned kIdleFabricPolls = 256;

constexpr int64_t kBytesPerProgress = 256 << 10;

// The queues are short, and unlike a deque a vector allocates nothing once it has grown.
Request* take_first(std::vector<Request*>& queue) {
  Request* first = queue.front();
  queue.erase(queue.begin());
  return first;
}

std::vector<int> node_mates(const Context& context, const std::vector<int>& nodes) {
  const int me = context.rank();
  const std::vector<int>& hosts = context.hosts();
  std::vector<int> mates;
  for (int rank = 0; rank < context.size(); ++rank) {
    if (rank != me && nodes[rank] == nodes[me] && hosts[rank] == hosts[me]) mates.push_back(rank);
  }
  return mates;
}

void check_moved(const Transfer& transfer, int rank) {
  if (transfer.moved_bytes == transfer.data.bytes()) return;
  if (transfer.moved_bytes == Message::kBroken) {
    fail("rank {} lost its connection to rank {}; check that rank and the network", rank,
         transfer.peer);
  }
  fail("rank {} expected {} bytes from rank {}, which sent {}; the ranks must use the same sizes",
       rank, format_count(transfer.data.bytes()), transfer.peer,
       transfer.moved_bytes == Message::kTooLong ? "more" : format_count(transfer.moved_bytes));
}

const Buffer& result_of(const ReduceSpec& reduction) {
  return reduction.last_pass ? reduction.result : reduction.sum;
}

}  // namespace

std::vector<int> assign_nodes(const Context& context, int ranks_per_node) {
  return ranks_per_node > 0 ? equal_nodes(context.size(), ranks_per_node) : context.hosts();
}

const char* name_of(MemoryPath path) {
  constexpr std::array kNames{"mapped", "messages", "ipc", "direct", "staged"};
  return kNames[static_cast<int>(path)];
}

Transport::Transport(Context& context, Device& device, std::unique_ptr<Fabric> fabric,
                     const TransportOptions& options)
    : context_(context),
      device_(device),
      stager_(device),
      stages_(device.memory_kind() == MemoryKind::device &&
              (options.always_stage || !fabric->carries(MemoryKind::device))),
      fabric_(stages_ ? std::make_unique<StagedFabric>(std::move(fabric), stager_)
                      : std::move(fabric)),
      rank_(context.rank()),
      nodes_(assign_nodes(context, options.ranks_per_node)),
      mapped_(context, *fabric_, device,
              options.mapped ? node_mates(context, nodes_) : std::vector<int>{}),
      scratch_([&device](int64_t bytes) { return device.allocate(bytes, ElementType::byte); }),
      open_transfers_(context.size()) {}

MemoryPath Transport::path_to(int peer) const {
  using enum MemoryPath;
  if (device_.memory_kind() == MemoryKind::host) return maps(peer) ? mapped : messages;
  if (maps(peer)) return ipc;
  return stages_ ? staged : direct;
}

Attributes Transport::describe() {
  unsigned mine = 0;
  for (int peer = 0; peer < size(); ++peer) {
    if (peer != rank_) mine |= 1U << static_cast<int>(path_to(peer));
  }
  unsigned all = 0;
  for (const unsigned theirs : gather_values(context_, mine, "start-up")) all |= theirs;
  std::vector<std::string> paths;
  for (int path = 0; all >> path != 0; ++path) {
    if ((all >> path & 1) != 0) paths.emplace_back(name_of(static_cast<MemoryPath>(path)));
  }
  // Only rank 0 asks the fabric, which may connect to every peer to answer.
  Attributes facts = rank_ == 0 ? fabric_->describe() : Attributes{};
  facts["memory_path"] = paths.empty() ? "none" : join(paths, " and ");
  return facts;
}

void Transport::send(Request& request, int peer, Tag tag, const Buffer& data) {
  post_send(request, peer, tag, data, std::nullopt);
}

void Transport::send_for_reply(Request& request, int peer, Tag tag, const Buffer& data,
                               const Buffer& reply) {
  if (reply.bytes() != data.bytes()) throw std::logic_error("a reply is as large as its request");
  post_send(request, peer, tag, data, reply);
}

void Transport::send_in_turn(Request& request, int peer, Tag tag, const Buffer& data) {
  if (mapped_.reaches(peer) && data.arena != kUnmapped)
    return send(request, peer, tag, data);  // an offer moves nothing
  begin(request, tag, {&peer, 1}, Request::Stage::awaiting_turn, data);
  request.held_ = data;
  request.reply_.reset();
  start_transfer(request.transfers_[0], true, Purpose::call, {});
}

void Transport::receive(Request& request, int peer, Tag tag, const Buffer& data) {
  reduce(request, tag, {.peers = {&peer, 1}, .sum = data, .include_own = false});
}

void Transport::receive_up_to(Request& request, int peer, Tag tag, const Buffer& room) {
  receive(request, peer, tag, room);
  request.takes_less_ = true;
}

void Transport::reduce(Request& request, Tag tag, const ReduceSpec& reduction) {
  begin(request, tag, reduction.peers, Request::Stage::gathering, reduction.sum);
  request.reduction_ = reduction;
  gather_batch(request);
}

void Transport::swap_and_sum(std::array<Request, 2>& requests, std::span<const int, 1> peer,
                             Tag tag, const Buffer& data) {
  auto& [summing, sending] = requests;
  const bool is_tiny = data.kind == MemoryKind::host && data.bytes() <= kInlineBytes;
  if (maps(peer[0]) && !is_tiny && data.arena != kUnmapped) {
    // Two ranks that read each other's memory cannot both sum in place, so each sums half for both.
    const int half = rank_ < peer[0] ? 0 : 1;
    const Buffer mine = data.slice(Range{0, data.count}.part(half, 2));
    const Buffer theirs = data.slice(Range{0, data.count}.part(1 - half, 2));
    if (theirs.count > 0) send_for_reply(sending, peer[0], tag, theirs, theirs);
    if (mine.count > 0) reduce(summing, tag, {.peers = peer, .sum = mine, .reply = true});
    return;
  }
  begin(sending, tag, peer, Request::Stage::sending, data);
  begin(summing, tag, peer, Request::Stage::gathering, data);
  sending.as_message_ = summing.as_message_ = true;
  sending.reply_.reset();
  sending.follower_ = &summing;
  ++summing.unfinished_;
  start_transfer(sending.transfers_[0], false, Purpose::data, data);
  summing.reduction_ = {.peers = peer, .sum = data};
  gather_batch(summing);
}

bool Transport::progress() {
  bool active = mapped_.progress();
  if (on_fabric_ > 0 || ++polls_ % kIdleFabricPolls == 0) fabric_->progress();

  // NOLINTNEXTLINE(modernize-loop-convert): ending a transfer may complete more
  for (size_t i = 0; i < completed_.size(); ++i)
    end_transfer(static_cast<Transfer&>(*completed_[i]));
  active = active || !completed_.empty() || !gathered_.empty();
  completed_.clear();

  // Only so much arithmetic at a time: peers wait for what the caller posts in between.
  for (int64_t bytes = 0; bytes < kBytesPerProgress && !gathered_.empty();) {
    Request& request = *take_first(gathered_);
    bytes += request.reduction_.sum.bytes();
    sum_batch(request);
  }
  while (!summing_.empty() && device_.reached(summing_.front()->summed_)) {
    end_batch(*take_first(summing_));
    active = true;
  }
  activity_ += active ? 1 : 0;
  return active;
}

bool Transport::progress_all() {
  fabric_->progress();
  return progress();
}

void Transport::close() {
  context_.all_gather("", "the end of the run", [this] { progress_all(); });
  mapped_.close();
  fabric_->close();
}

void Transport::begin(Request& request, Tag tag, std::span<const int> peers, Request::Stage stage,
                      const Buffer& data) {
  if (!request.done()) throw std::logic_error("a request was posted while still in flight");
  if (tag.slot < 0 || tag.slot >= Tag::kSlots) throw std::logic_error("a tag is out of range");
  request.stage_ = stage;
  request.tag_ = tag;
  request.takes_less_ = false;
  request.as_message_ = data.arena == kUnmapped;
  request.batch_ = {};
  request.transfers_.resize(peers.size());
  for (size_t i = 0; i < peers.size(); ++i) {
    if (peers[i] < 0 || peers[i] >= size()) {
      throw std::logic_error(fmt::format("rank {} cannot talk to rank {}", rank_, peers[i]));
    }
    Transfer& transfer = request.transfers_[i];
    transfer.peer = peers[i];
    transfer.request = &request;
    transfer.completions = &completed_;
  }
}

void Transport::post_send(Request& request, int peer, Tag tag, const Buffer& data,
                          const std::optional<Buffer>& reply) {
  begin(request, tag, {&peer, 1}, Request::Stage::sending, data);
  request.reply_ = reply;
  start_transfer(request.transfers_[0], false, Purpose::data, data);
}

void Transport::start_transfer(Transfer& transfer, bool incoming, Purpose purpose,
                               const Buffer& data) {
  Request& request = *transfer.request;
  transfer.incoming = incoming;
  transfer.tag = request.tag_.number(purpose != Purpose::data);
  transfer.data = data;
  transfer.is_payload = carries_payload(request.tag_.channel) && purpose != Purpose::call;
  ++request.unfinished_;
  const int urgent = request.tag_.channel == Channel::records ? 0 : 1;
  open_transfers_[transfer.peer] += urgent;
  const auto stamp = [&] {
    if (is_counted(request.tag_.channel)) transfer.posted_s = context_.now_s();
  };
  if (takes_mapped_path(transfer)) {
    incoming ? mapped_.expect(transfer) : offer(transfer);
    stamp();  // while the note is on its way
  } else {
    stamp();
    on_fabric_ += urgent;
    transfer.contribution = data;
    incoming ? fabric_->receive(transfer) : fabric_->send(transfer);
  }
}

void Transport::offer(Transfer& transfer) {
  const Request& request = *transfer.request;
  transfer.answer.reset();
  if (transfer.data.arena != kNoArena || transfer.peer == rank_)
    return mapped_.offer(transfer, request.reply_);
  const Buffer own = std::exchange(transfer.data, staged(request.tag_.channel, transfer.data));
  device_.copy(Stream::communication, own, transfer.data);
  if (request.reply_) transfer.answer = staged(request.tag_.channel, *request.reply_);
  mapped_.offer(transfer, transfer.answer);
}

Buffer Transport::staged(Channel channel, const Buffer& data) const {
  const auto& [own, staging] = staged_[static_cast<int>(channel)];
  if (data.base != own.base) throw std::logic_error("payload must lie in a transport's arena");
  return staging.slice({data.offset_bytes - own.offset_bytes, data.bytes()}).as_type(data.type);
}

void Transport::end_transfer(Transfer& transfer) {
  Request& request = *transfer.request;
  if (request.takes_less_ && transfer.moved_bytes >= 0 &&
      transfer.moved_bytes < transfer.data.bytes()) {
    transfer.data.count = transfer.contribution.count =
        transfer.moved_bytes / element_bytes(transfer.data.type);
  }
  check_moved(transfer, rank_);
  const int urgent = request.tag_.channel == Channel::records ? 0 : 1;
  open_transfers_[transfer.peer] -= urgent;
  if (!takes_mapped_path(transfer)) {
    on_fabric_ -= urgent;
    count(transfer, transfer.incoming, transfer.tag % 2 == 1, false);
  } else if (!transfer.incoming) {  // an offer that has come is counted once it has been used
    if (transfer.answer) device_.copy(Stream::communication, *transfer.answer, *request.reply_);
    count(transfer, false, false, request.reply_.has_value());
  }
  if (--request.unfinished_ == 0) next_stage(request);
}

void Transport::next_stage(Request& request) {
  if (request.stage_ == Request::Stage::gathering) {
    gathered_.push_back(&request);
  } else if (request.stage_ == Request::Stage::awaiting_turn) {
    request.stage_ = Request::Stage::sending;
    start_transfer(request.transfers_[0], false, Purpose::data, request.held_);
  } else if (request.stage_ == Request::Stage::sending && request.reply_ &&
             !takes_mapped_path(request.transfers_[0])) {
    request.stage_ = Request::Stage::awaiting_reply;
    start_transfer(request.transfers_[0], true, Purpose::reply, *request.reply_);
  } else if (request.stage_ == Request::Stage::replying) {
    reply_to_batch(request);
  } else {
    request.finish();
    Request* follower = std::exchange(request.follower_, nullptr);
    if (follower != nullptr && --follower->unfinished_ == 0) gathered_.push_back(follower);
  }
}

void Transport::gather_batch(Request& request) {
  const ReduceSpec& reduction = request.reduction_;
  const int64_t first = request.batch_.end();
  request.batch_ = {first, std::min(reduction.one_by_one ? 1 : kPeersAtOnce,
                                    std::ssize(request.transfers_) - first)};
  request.stage_ = Request::Stage::gathering;
  if (request.batch_.count == 0) gathered_.push_back(&request);

  for (int64_t i = first; i < request.batch_.end(); ++i) {
    Transfer& transfer = request.transfers_[i];
    Buffer target = reduction.sum;
    if (!takes_mapped_path(transfer) && (i > 0 || reduction.include_own)) {
      transfer.scratch = scratch_.take(target.bytes());
      target = scratch_.view(transfer.scratch, target);
    }
    start_transfer(transfer, true, Purpose::data, target);
    if (!reduction.one_by_one || takes_mapped_path(transfer)) continue;
    request.call_.assign(1, transfer);
    start_transfer(request.call_[0], false, Purpose::call, {});
  }
}

// On a server, the sums of gradients are its work.
template <class Work>
void Transport::launch_sum(const Request& request, Work work) {
  const Channel channel = request.tag_.channel;
  channel >= Channel::gradients&& channel <= Channel::experts ? spans_.serving(work) : work();
}

void Transport::sum_batch(Request& request) {
  const ReduceSpec& reduction = request.reduction_;
  const std::span<Transfer> transfers(request.transfers_);
  const std::span<Transfer> batch = transfers.subspan(request.batch_.begin, request.batch_.count);
  const bool last = request.batch_.end() == std::ssize(transfers);
  const bool is_handed_over =
      last ? reduction.last_pass != nullptr : reduction.earlier_pass != nullptr;
  const bool replies = last && reduction.reply;

  kernels::Arrays<const std::byte> terms;
  kernels::Arrays<std::byte> outputs;
  if (request.batch_.begin > 0 ? !reduction.earlier_pass : reduction.include_own)
    terms.add(reduction.sum.data());
  if (!is_handed_over) outputs.add(reduction.sum.data());
  for (const Transfer& transfer : batch) {
    terms.add(transfer.contribution.data());
    if (!takes_mapped_path(transfer)) continue;
    if (transfer.answer.has_value() != reduction.reply) {
      throw std::logic_error("a reduction that replies goes with send_for_reply, and no other");
    }
    if (replies) outputs.add(transfer.answer->data());
  }

  constexpr Stream kStream = Stream::communication;
  if (is_handed_over) {
    launch_sum(request, [&] {
      last ? reduction.last_pass(kStream, terms, outputs) : reduction.earlier_pass(kStream, terms);
    });
  } else if (terms.size != 1 || outputs.size != 1) {
    launch_sum(request, [&] {
      add_up(device_, kStream, terms, outputs, reduction.sum.count, reduction.sum.type);
    });
  } else if (terms.at[0] != outputs.at[0] && carries_payload(request.tag_.channel)) {
    device_.copy(kStream, batch[0].contribution, reduction.sum);
  } else {
    // The one term came straight to its place, or is a few words from this rank to itself.
    if (terms.at[0] != outputs.at[0])
      std::memcpy(outputs.at[0], terms.at[0], reduction.sum.bytes());
    end_batch(request);
    return;
  }
  for (const Transfer& earlier : transfers.first(replies ? request.batch_.begin : 0)) {
    if (takes_mapped_path(earlier)) device_.copy(kStream, result_of(reduction), *earlier.answer);
  }

  request.stage_ = Request::Stage::summing;
  request.summed_ = device_.record(kStream);
  summing_.push_back(&request);
}

void Transport::end_batch(Request& request) {
  for (int64_t i = request.batch_.begin; i < request.batch_.end(); ++i) {
    const int slot = std::exchange(request.transfers_[i].scratch, -1);
    if (slot >= 0) scratch_.give_back(slot);
  }
  if (request.batch_.end() < std::ssize(request.transfers_)) {
    gather_batch(request);
    return;
  }
  for (const Transfer& transfer : request.transfers_) {
    if (!takes_mapped_path(transfer)) continue;
    mapped_.release(transfer);
    count(transfer, true, false, request.reduction_.reply);
  }
  request.batch_ = {};
  request.stage_ = Request::Stage::replying;
  request.reduction_.reply ? reply_to_batch(request) : request.finish();
}

void Transport::reply_to_batch(Request& request) {
  int64_t next = request.batch_.end();
  for (; next < std::ssize(request.transfers_) && request.unfinished_ < kPeersAtOnce; ++next) {
    Transfer& transfer = request.transfers_[next];
    if (!takes_mapped_path(transfer))
      start_transfer(transfer, false, Purpose::reply, result_of(request.reduction_));
  }
  request.batch_ = {0, next};
  if (request.unfinished_ == 0) request.finish();
}

void Transport::count(const Transfer& transfer, bool incoming, bool is_reply, bool with_reply) {
  const Tag tag = transfer.request->tag_;
  if (!is_counted(tag.channel) || !transfer.is_payload || transfer.peer == rank_) return;
  const double now_s = context_.now_s();
  const auto add = [&](bool in, bool reply) {
    traffic_.add({transfer.posted_s, now_s, transfer.data.bytes(), in ? transfer.peer : rank_,
                  in ? rank_ : transfer.peer, tag.number(reply), in});
  };
  add(incoming, is_reply);
  if (with_reply) add(!incoming, true);
}

std::vector<int> Transport::missing_peers() const {
  std::vector<int> peers;
  for (int peer = 0; peer < size(); ++peer) {
    if (open_transfers_[peer] > 0 && peer != rank_) peers.push_back(peer);
  }
  if (peers.empty() && !summing_.empty()) peers.push_back(rank_);
  return peers;
}

}  // namespace synclab
