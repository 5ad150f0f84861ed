#include "synclab/communicator_state.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "comm/nccl/nccl_collectives.h"
#include "core/checksum.h"
#include "core/units.h"
#include "runtime/backend_parts.h"
#include "synclab/job_state.h"

namespace synclab {
namespace {

// A smaller collective is copied to an arena and back. For a larger one the members find out where
// the others have theirs.
constexpr int64_t kSmallBytes = 256 << 10;

constexpr int kAllToAllSlot = kCollectiveSlots.count;
constexpr int kFirstMessageSlot = kAllToAllSlot + 1;

// On the control channel, above those of Control and below the parameter server's.
Tag gather_tag(Channel channel) { return {Channel::control, 16 + static_cast<int>(channel)}; }
Tag group_tag(Channel channel) { return {Channel::control, gather_tag(channel).slot + kChannels}; }

// A number that ranks find alike, and that is no other operation's or communicator's.
int64_t derive_id(uint64_t parent, std::array<int64_t, 3> details) {
  Checksum sum;
  sum.add(std::as_bytes(std::span(&parent, 1)));
  sum.add(std::as_bytes(std::span(details)));
  return static_cast<int64_t>(sum.value() >> 1);
}

Buffer unmapped(Buffer data) {
  data.arena = kUnmapped;
  return data;
}

}  // namespace

CommunicatorState::CommunicatorState(JobState& job, Group group, Channel channel, uint64_t id,
                                     const Buffer& staging)
    : job_(job),
      transport_(job.transport()),
      group_(std::move(group)),
      rank_(group_.index_of(transport_.rank())),
      channel_(channel),
      id_(id),
      staging_(staging),
      gather_(transport_, group_, gather_tag(channel)),
      all_to_all_(make_all_to_all(transport_, group_, {channel, kAllToAllSlot})) {
  for (const int member : group_.ranks())
    maps_members_ = maps_members_ && (member == transport_.rank() || transport_.maps(member));
  if (job.has_servers()) maps_members_ = transport_.maps_all();
}

void CommunicatorState::connect() {
  if (all_reduce_) return;
  // MPI would wait for ever, and move nothing of ours meanwhile.
  if (job_.backend().is_library()) {
    const std::shared_ptr<Operation> meeting = barrier();
    job_.post(meeting);
    job_.wait(*meeting);
  }
  all_reduce_ = make_all_reduce(job_.backend(), job_.backend_context(group_), channel_);
  if (!job_.backend().is_nccl()) return;
  auto [scatter, gather] = make_nccl_halves(transport_, group_, stream_of(channel_), 1);
  others_[{Collective::reduce_scatter, 0}] = {std::move(scatter)};
  others_[{Collective::all_gather, 0}] = {std::move(gather)};
}

// NCCL's kernels must be aborted before any memory is freed.
void CommunicatorState::disconnect() {
  all_reduce_.reset();
  if (job_.backend().is_nccl()) others_.clear();
  scratch_ = misfit_ = {};
  buckets_.clear();
}

std::shared_ptr<Operation> CommunicatorState::collective(Collective kind, const InPlace& arrays,
                                                         int root) {
  const bool sums = kind == Collective::all_reduce || kind == Collective::reduce_scatter;
  const ElementType given = arrays.output.type;
  const ElementType type = sums && given == ElementType::f32 ? job_.wire() : given;
  const int64_t bytes = arrays.count * element_bytes(type);
  const std::shared_ptr<Operation> operation =
      begin(name_of(kind), arrays.count * element_bytes(given));
  InPlace travelling = arrays;
  if (type != given) travelling.home.reset();
  if (bytes > kSmallBytes) {
    const bool is_in_arena = travelling.home && travelling.home->arena >= 0;
    const bool can_stage = kind == Collective::all_reduce && maps_members_ &&
                           staging_.kind == MemoryKind::host && !job_.backend().is_library();
    gather(*operation, [=] { return SmallAllGather::Values{bytes, is_in_arena, can_stage}; });
  }
  copy(*operation, [this, travelling, type, kind] {
    choose_memory(travelling, type, name_of(kind));
    return std::pair(travelling.input, work_.slice({travelling.input_at, travelling.input.count}));
  });
  kind == Collective::all_reduce ? sum_in_parts(*operation) : run_other(*operation, kind, root);
  copy(*operation, [this, output = arrays.output, at = arrays.output_at] {
    return std::pair(work_.slice({at, output.count}), output);
  });
  return operation;
}

// Outside the arenas, work_ is either staged in parts, or kUnmapped and sent as messages.
void CommunicatorState::choose_memory(const InPlace& arrays, ElementType type, const char* name) {
  const int64_t bytes = arrays.count * element_bytes(type);
  bool all_in_arenas = true;
  bool all_can_stage = true;
  for (int member = 0; bytes > kSmallBytes && member < size(); ++member) {
    const auto [their_bytes, is_in_arena, can_stage] = gather_.of(member);
    if (their_bytes != bytes) {
      fail("in {}, rank {} has {} bytes and rank {} has {}; the ranks must use the same sizes",
           name, group_[rank_], format_count(bytes), group_[member], format_count(their_bytes));
    }
    all_in_arenas = all_in_arenas && is_in_arena != 0;
    all_can_stage = all_can_stage && can_stage != 0;
  }
  const bool has_home = arrays.home && arrays.home->kind == staging_.kind;
  if (has_home && (bytes > kSmallBytes || arrays.home->arena >= 0)) {
    work_ = *arrays.home;
  } else if (bytes <= kSmallBytes) {
    work_ = staging_.slice({0, bytes}).as_type(type);
  } else {
    if (scratch_.bytes() < bytes) scratch_ = transport_.device().allocate(bytes, ElementType::byte);
    work_ = scratch_.slice({0, bytes}).as_type(type);
  }
  if (!all_in_arenas) work_.arena = all_can_stage ? kNoArena : kUnmapped;
  // A server that answers apart does so from outside its arenas.
  if (job_.has_servers() && !maps_members_) work_.arena = kUnmapped;
}

void CommunicatorState::sum_in_parts(Operation& operation, int bucket) {
  operation.then(
      [this, bucket, &record = operation.record] {
        rest_ = work_;
        start_part(bucket);
        record.algorithm = Label(algorithm_of(*summing_));
      },
      [this, bucket] {
        for (; summing_->advance(); start_part(bucket)) {
          if (rest_.count == 0) return true;
        }
        return false;
      });
}

// Parts are of equal size, so that none is too small to be worth its messages.
void CommunicatorState::start_part(int bucket) {
  const int64_t parts = rest_.arena == kNoArena ? ceil_div(rest_.bytes(), kStagingBytes) : 1;
  const Buffer part = rest_.slice(Range{0, rest_.count}.part(0, parts));
  rest_ = rest_.slice({part.count, rest_.count - part.count});
  if (part.arena == kNoArena) transport_.stage_through(channel_, part, staging_);
  Bucket& state = buckets_[bucket];
  tell_servers(part, state.sum ? bucket : kNoBucket, std::exchange(state.is_new, false));
  summing_ = state.sum ? state.sum.get() : all_reduce_.get();
  summing_->start(part);
}

std::string CommunicatorState::algorithm_of(const AllReduce& collective) const {
  return collective.choice() != nullptr ? collective.choice() : job_.backend().name;
}

void CommunicatorState::tell_servers(const Buffer& data, int bucket, bool is_new) {
  if (rank_ != 0) return;
  const bool knows = std::exchange(servers_know_members_, true);
  job_.orders().send({.channel = channel_,
                      .data = {.count = data.count, .type = data.type, .arena = data.arena},
                      .bucket = bucket,
                      .is_new = is_new},
                     knows ? std::span<const int>() : group_.ranks());
}

void CommunicatorState::run_other(Operation& operation, Collective kind, int root) {
  OtherCollective& other = others_[{kind, root}];
  if (!other.algorithm)
    other =
        make_other_collective(job_.backend(), job_.backend_context(group_), channel_, kind, root);
  operation.then(
      [this, &other, &record = operation.record] {
        other.algorithm->start(work_);
        const std::string name = algorithm_of(*other.algorithm);
        record.algorithm = Label(other.falls_back ? "auto:" + name : name);
      },
      [&other] { return other.algorithm->advance(); });
}

std::shared_ptr<Operation> CommunicatorState::all_to_all(std::vector<PeerBuffer> out,
                                                         std::vector<PeerBuffer> in) {
  int64_t bytes = 0;
  for (const PeerBuffer& block : out) bytes += block.data.bytes();
  const std::shared_ptr<Operation> operation = begin("all-to-all", bytes);
  operation->record.algorithm = Label("direct");
  copy(*operation, [own = std::pair(out[rank_].data, in[rank_].data)] { return own; });
  for (std::vector<PeerBuffer>* blocks : {&out, &in}) {
    blocks->erase(blocks->begin() + rank_);
    for (PeerBuffer& block : *blocks) block.data = unmapped(block.data);
  }
  operation->then([this, out, in]() mutable { all_to_all_->start(out, in); },
                  [this] { return all_to_all_->advance(); });
  return operation;
}

std::shared_ptr<Operation> CommunicatorState::message(bool sends, const Buffer& data, int peer,
                                                      int tag) {
  const auto [src, dst] = sends ? std::pair(rank_, peer) : std::pair(peer, rank_);
  const int64_t sequence = derive_id(id_, {src, dst, tag});
  // A rank that talks to itself has both ends.
  const int64_t number = job_.operations().count(sends && peer == rank_ ? ~sequence : sequence);
  const auto operation =
      std::make_shared<Operation>(Operation{.name = sends ? "send" : "receive",
                                            .communicator = shared_from_this(),
                                            .is_collective = false,
                                            .sequence = sequence,
                                            .number = number,
                                            .partners = std::span(group_.ranks()).subspan(peer, 1),
                                            .record = {.id = derive_id(sequence, {number}),
                                                       .participants = 2,
                                                       .bucket = -1,
                                                       .bytes = data.bytes()}});
  // In pieces, each of which counts as progress. The last is shorter, if need be empty, so that
  // sizes cannot differ unseen.
  static constexpr int64_t kPieceBytes = 16 << 20;
  const auto requests = std::make_shared<std::vector<Request>>(data.bytes() / kPieceBytes + 1);
  operation->then(
      [this, requests, sends, all = unmapped(data.as_type(ElementType::byte)), rank = group_[peer],
       slot = Tag{channel_, kFirstMessageSlot + tag}] {
        int64_t first = 0;
        for (Request& request : *requests) {
          const Buffer piece = all.slice({first, std::min(kPieceBytes, all.count - first)});
          sends ? transport_.send(request, rank, slot, piece)
                : transport_.receive(request, rank, slot, piece);
          first += piece.count;
        }
      },
      [requests] { return std::ranges::all_of(*requests, &Request::done); });
  return operation;
}

std::shared_ptr<Operation> CommunicatorState::barrier() {
  const std::shared_ptr<Operation> operation = begin("barrier", 0);
  gather(*operation, [] { return SmallAllGather::Values{}; });
  return operation;
}

std::shared_ptr<Operation> CommunicatorState::split(int color, int key) {
  const std::shared_ptr<Operation> operation = begin("split", 0);
  gather(*operation, [this, color, key] {
    return SmallAllGather::Values{color, key, job_.used_channels()};
  });
  operation->then([this, color, &self = *operation] {
    std::vector<int> members = Group::of_first(size()).ranks();
    std::erase_if(members, [&](int member) { return gather_.of(member)[0] != color; });
    std::ranges::stable_sort(members, {}, [&](int member) { return gather_.of(member)[1]; });
    uint64_t used = 0;
    for (int& member : members) {
      used |= gather_.of(member)[2];
      member = group_[member];
    }
    self.made = join(Group(members), used, derive_id(self.record.id, {color}));
  });
  return operation;
}

std::shared_ptr<Operation> CommunicatorState::create_group(std::span<const int> members) {
  std::vector<int> ranks;
  int64_t sequence = derive_id(id_, {-2});
  for (const int member : members)
    sequence = derive_id(sequence, {ranks.emplace_back(group_[member])});
  const auto group = std::make_shared<Group>(ranks);
  const int64_t number = job_.operations().count(sequence);
  const auto operation = std::make_shared<Operation>(Operation{
      .name = "split",
      .communicator = shared_from_this(),
      .is_collective = false,
      .sequence = sequence,
      .number = number,
      .partners = group->ranks(),
      .record = {
          .id = derive_id(sequence, {number}), .participants = std::ssize(ranks), .bucket = -1}});
  const auto channels = std::make_shared<SmallAllGather>(transport_, *group, group_tag(channel_));
  operation->then([this, channels] { channels->start({job_.used_channels()}); },
                  [channels] { return channels->advance(); });
  operation->then([this, group, channels, &self = *operation] {
    uint64_t used = 0;
    for (int member = 0; member < group->size(); ++member) used |= channels->of(member)[0];
    self.made = join(*group, used, self.record.id);
  });
  return operation;
}

std::shared_ptr<CommunicatorState> CommunicatorState::join(Group members, uint64_t used_channels,
                                                           uint64_t id) {
  const int free = std::countr_one(used_channels);
  if (free >= std::ssize(JobState::kChannelNumbers)) {
    fail(
        "the members of a new group have {} communicators between them, which is the most; let "
        "some go",
        JobState::kChannelNumbers.size());
  }
  return job_.add_communicator(std::move(members), free, id);
}

// The first member looks after all the others, and they after it.
std::shared_ptr<Operation> CommunicatorState::begin(const char* name, int64_t bytes) {
  const auto sequence = static_cast<int64_t>(id_);
  const int64_t number = job_.operations().count(sequence);
  return std::make_shared<Operation>(
      Operation{.name = name,
                .communicator = shared_from_this(),
                .sequence = sequence,
                .number = number,
                .partners = std::span(group_.ranks()).first(rank_ == 0 ? size() : 1),
                .record = {.id = derive_id(id_, {-1, -1, number}),
                           .participants = size(),
                           .bucket = -1,
                           .bytes = bytes}});
}

void CommunicatorState::gather(Operation& operation,
                               const std::function<SmallAllGather::Values()>& mine) {
  operation.then([this, mine] { gather_.start(mine()); }, [this] { return gather_.advance(); });
}

void CommunicatorState::copy(Operation& operation,
                             const std::function<std::pair<Buffer, Buffer>()>& from_and_to) {
  on_device(operation, [this, from_and_to] {
    const auto [from, to] = from_and_to();
    if (from.type != to.type) {
      convert_wire(from, to);
    } else if (from.data() != to.data() && from.count > 0) {
      transport_.device().copy(Stream::compute, from, to);
    }
  });
}

void CommunicatorState::on_device(Operation& operation, const std::function<void()>& launch) {
  operation.then(
      [this, launch] {
        launch();
        copied_ = transport_.device().record(Stream::compute);
      },
      [this] { return transport_.device().reached(copied_); });
}

// bf16 has a float's range, and carries NaN and infinity, by which a program may see an overflow.
void CommunicatorState::convert_wire(const Buffer& from, const Buffer& to) {
  Device& device = transport_.device();
  const bool encodes = from.type == ElementType::f32;
  const Codec& codec = codec_of(encodes ? to.type : from.type);
  const Buffer& values = encodes ? from : to;
  Allocation near{values, nullptr};  // where the device can reach them
  if (values.kind != staging_.kind) near = device.allocate_floats(values.count);
  if (encodes) {
    if (near.owner) device.copy(Stream::compute, values, near);
    RangeCheck check;
    if (to.type == ElementType::fixed64) {
      if (!misfit_.owner) misfit_ = device.allocate(1, ElementType::fixed64);
      check = {misfit_.as<int64_t>(), codec.limit() / static_cast<float>(size() + 1)};
    }
    codec.encode(device, Stream::compute, near, to, check);
    int64_t misfit = 0;
    if (check.misfit != nullptr) device.download(misfit_, std::span(&misfit, 1));
    if (misfit != 0)
      fail("rank {} has a value that is NaN or too large for --wire {}; use --wire fp32",
           transport_.rank(), codec.name());
  } else {
    codec.decode(device, Stream::compute, from, near);
    if (near.owner) device.copy(Stream::compute, near, values);
  }
  if (near.owner) device.synchronize(Stream::compute);
}

}  // namespace synclab
