#include "moe/leg.h"

#include <algorithm>
#include <new>
#include <stdexcept>
#include <utility>

namespace synclab::moe {
namespace {

constexpr Tag kNearTag{Channel::tokens, 1};

constexpr Stream kStream = Stream::tokens;

Buffer items_of(const Buffer& list, Range items, int64_t item_bytes) {
  return list.slice({items.begin * item_bytes, items.count * item_bytes});
}

int64_t most_routes(const ExchangeShape& shape) {
  return shape.members() * shape.tokens * shape.top_k;
}

kernels::RowRule rule_of(const Hop& hop) {
  using enum kernels::RowRule;
  if (hop.cargo == Cargo::each_route) return hop.pads ? padded : in_turn;
  return hop.cargo == Cargo::each_token ? shared : as_held;
}

}  // namespace

int64_t board_bytes(const ExchangeShape& shape) {
  return most_routes(shape) * (kRouteBytes + kFloatBytes);
}

Leg::Leg(Conveyor& conveyor, const Paths& paths, int hop, std::span<const Buffer> arrays)
    : conveyor_(conveyor),
      transport_(conveyor.transport()),
      planner_(conveyor.planner()),
      shape_(paths.shape()),
      hop_(paths.hop(hop)),
      is_last_(hop + 1 == paths.hops()),
      has_inbox_(paths.has_inbox(hop)),
      landing_(arrays[paths.number_of(hop, Box::landing)]),
      inbox_(arrays[paths.number_of(hop, Box::inbox)]),
      outbox_(arrays[paths.number_of(hop, Box::outbox)]),
      board_(arrays[arrays.size() - 1 - hop]),
      out_(make_lanes(paths.out_of(hop, conveyor.me()))),
      in_(make_lanes(paths.into(hop, conveyor.me()))),
      targets_{outbox_},
      lists_(conveyor.lists_for(hop)),
      packing_(transport_.device(), shape_.width),
      unpacking_(transport_.device(), shape_.width) {
  for (int owner = 0; owner < shape_.members(); ++owner) {
    const auto lane =
        std::ranges::lower_bound(out_, paths.next(hop, conveyor.me(), owner), {}, &Lane::member);
    const int64_t slots = Range{0, shape_.slots}.part(owner, shape_.members()).count;
    for (int32_t number = 0; number < slots; ++number)
      ways_.push_back({static_cast<int32_t>(lane - out_.begin()), number});
  }
  for (const Lane& lane : out_) {
    if (!lane.is_near) continue;
    const int rank = conveyor.rank_of(lane.member);
    targets_.push_back(rank == transport_.rank() ? landing_
                                                 : transport_.counterpart(rank, landing_));
  }
  if (hop_.cargo == Cargo::all_tokens) targets_.push_back(outbox_);
  if (hop_.reserves && !in_.empty()) reserve_room();
}

// On the host it is not zeroed, so that only the pages that are used cost memory.
void Leg::reserve_room() {
  const int64_t bytes = room_for_routes(in_.back()).end() * kRouteBytes;
  Allocation& room = lists_->reserved;
  if (room.count < bytes && planner_.memory_kind() == MemoryKind::device) {
    room = planner_.allocate(bytes, ElementType::byte);
  } else if (room.count < bytes) {
    void* start = ::operator new(bytes);
    room = {view_of(start, bytes, MemoryKind::host),
            {start, [](void* p) { ::operator delete(p); }}};
  }
  received_ = room;
}

// A library must get every row. All tokens must reach a neighbour, or it would be no all-gather.
std::vector<Leg::Lane> Leg::make_lanes(const std::vector<Edge>& edges) const {
  std::vector<Lane> lanes;
  lanes.reserve(edges.size());
  for (const Edge& edge : edges) {
    const bool is_me = edge.member == conveyor_.me();
    const bool is_mapped = !is_me && transport_.maps(conveyor_.rank_of(edge.member));
    lanes.push_back(
        {.member = edge.member,
         .is_near = hop_.carrier != Carrier::library &&
                    (is_me || (is_mapped && hop_.cargo != Cargo::all_tokens)),
         .shares_lists = is_me || (is_mapped && planner_.memory_kind() == MemoryKind::device),
         .edge = &edge,
         .landing_row = edge.reserved_row});
  }
  return lanes;
}

void Leg::add_sent(SentBytes& bytes) const {
  for (const Lane& lane : out_) {
    if (lane.member == conveyor_.me()) continue;
    const bool inside = shape_.nodes[lane.member] == shape_.nodes[conveyor_.me()];
    (inside ? bytes.inside_node : bytes.across_nodes) += lane.counts.rows * shape_.row_bytes();
  }
}

// ---- Planning

void Leg::sort(RouteList held, Range rows) {
  held_rows_ = rows.count;
  sent_ = planner_.memory_kind() == MemoryKind::device
              ? board_
              : lists_->sent.take_bytes_of<Route>(planner_, held.size);
  kernels::Sending& s = sending_ = {.held = held.routes,
                                    .ways = lists_->ways.upload(planner_, kStream, ways_),
                                    .sent = sent_.as<Route>(),
                                    .size = held.size,
                                    .first_row = rows.begin,
                                    .lanes = std::ssize(out_),
                                    .capacity = shape_.capacity,
                                    .rule = rule_of(hop_)};
  const int64_t items = (s.sorts_rows() ? 2 : 1) * held.size;
  s.keys = lists_->by_lane.keys(planner_, items);
  planner_.launch(kStream, kernels::KeyRoutes{s, held.size});
  const kernels::Sorting& sorted = lists_->by_lane.sort(
      planner_, kStream, s.keys, items, s.lanes + (hop_.pads ? shape_.slots : s.lanes));
  s.places = sorted.places;
  s.starts = sorted.starts;
  planner_.launch(kStream, kernels::ListRoutes{s, held.size});
}

// In the stage after the sort.
void Leg::take_counts() {
  int64_t box_rows = 0;
  for (int index = 0; index < std::ssize(out_); ++index) {
    Lane& lane = out_[index];
    const Range routes = lists_->by_lane.places_of(index);
    int64_t rows = hop_.pads ? padded_rows(lane.member) : routes.count;
    if (hop_.cargo == Cargo::each_token)
      rows = lists_->by_lane.places_of(sending_.lanes + index).count;
    if (hop_.cargo == Cargo::all_tokens) rows = held_rows_;
    lane.first_route = routes.begin;
    lane.counts = {routes.count, rows};
    lane.box_row = box_rows;
    if (!lane.is_near) box_rows += rows;
    if (routes.count > lane.edge->most_routes) {
      throw std::logic_error("a rank has more routes than its exchange was made for");
    }
  }
  rows_of(outbox_, 0, box_rows);
}

int64_t Leg::padded_rows(int owner) const {
  return Range{0, shape_.slots}.part(owner, shape_.members()).count * shape_.capacity;
}

void Leg::swap_counts() {
  take_counts();
  for (Lane& lane : out_)
    conveyor_.notes().out.push_back({lane.member, Buffer::of_one(lane.counts)});
  for (Lane& lane : in_) conveyor_.notes().in.push_back({lane.member, Buffer::of_one(lane.counts)});
}

void Leg::make_room() {
  int64_t routes = 0;
  inbox_rows_ = 0;
  landed_rows_ = 0;
  for (Lane& lane : in_) {
    lane.first_route = std::exchange(routes, routes + lane.counts.routes);
    lane.box_row = inbox_rows_;
    if (has_inbox_ && !lane.is_near) inbox_rows_ += lane.counts.rows;
    if (!hop_.reserves) lane.landing_row = landed_rows_;
    landed_rows_ = lane.landing_row + (has_inbox_ ? lane.counts.routes : lane.counts.rows);
  }
  rows_of(landing_, 0, landed_rows_);
  rows_of(inbox_, 0, inbox_rows_);
  arrived_.size = routes;
  if (!hop_.reserves) received_ = lists_->received.take_bytes_of<Route>(planner_, routes);
}

Range Leg::room_for_routes(const Lane& lane) const {
  return hop_.reserves ? Range{lane.edge->reserved_row, lane.edge->most_routes} : lane.routes();
}

void Leg::swap_routes() {
  for (Lane& lane : out_) {
    if (lane.counts.routes > 0 || hop_.reserves) offer(lane, sent_, kRouteBytes);
  }
  for (Lane& lane : in_) {
    if (lane.counts.routes == 0 && !hop_.reserves) continue;
    expect(lane, items_of(received_, room_for_routes(lane), kRouteBytes), hop_.reserves);
  }
}

void Leg::land_routes() {
  if (hop_.reserves) {
    for (size_t i = 0; i < in_.size(); ++i) {
      Lane& lane = in_[i];
      const int64_t routes =
          lane.shares_lists ? lane.listed.count : conveyor_.came()[i].data.bytes() / kRouteBytes;
      lane.counts = {routes, hop_.pads ? padded_rows(conveyor_.me()) : routes};
    }
    make_room();
  }
  lane_sources_.clear();
  int64_t unpacked = 0;
  for (const Lane& lane : in_) {
    const Range room = room_for_routes(lane);
    fetch(lane, sent_, kRouteBytes, items_of(received_, room, kRouteBytes));
    const bool unpacks = has_inbox_ && !lane.is_near;
    unpacked += unpacks ? lane.counts.routes : 0;
    lane_sources_.push_back(
        {static_cast<int32_t>(room.begin), static_cast<int32_t>(lane.first_route),
         static_cast<int32_t>(lane.counts.routes), static_cast<int32_t>(lane.landing_row),
         unpacks ? static_cast<int32_t>(lane.box_row) : kNone});
  }
  auto* arrived = lists_->arrived.take_array<Route>(planner_, arrived_.size);
  arrived_.routes = arrived;
  const kernels::LandRoutes landing{
      .received = received_.as<Route>(),
      .sources = lists_->sources.upload(planner_, kStream, lane_sources_),
      .arrived = arrived,
      .links = unpacking_.begin(planner_, kStream, inbox_rows_, shape_.top_k, {unpacked}),
      .keys = is_last_ ? by_slot().keys(planner_, arrived_.size) : nullptr,
      .count = std::ssize(in_),
      .top_k = shape_.top_k,
      .first_slot = Range{0, shape_.slots}.part(conveyor_.me(), shape_.members()).begin,
      .members = shape_.members(),
      .by_route = has_inbox_};
  planner_.launch(kStream, landing);
}

// ---- There

// This also tells a near sender that the landing is free.
void Leg::swap_places() {
  for (Lane& lane : in_) {
    if (!lane.is_near || lane.counts.rows == 0) continue;
    conveyor_.notes().out.push_back({lane.member, Buffer::of_one(lane.landing_row)});
  }
  for (Lane& lane : out_) {
    if (!lane.is_near || lane.counts.rows == 0) continue;
    conveyor_.notes().in.push_back({lane.member, Buffer::of_one(lane.landing_row)});
  }
}

void Leg::pack(const Buffer& from, bool is_new) {
  posted_s_ = transport_.context().now_s();
  if (is_new && hop_.reserves) take_counts();
  if (is_new) link_lanes();
  const size_t copies = hop_.cargo == Cargo::all_tokens ? 1 : 0;  // all tokens are packed once
  packing_.spread(kStream, from, std::span(targets_).first(targets_.size() - copies));
}

void Leg::link_lanes() {
  const bool sends_all = hop_.cargo == Cargo::all_tokens;
  const auto arrays = static_cast<int32_t>(targets_.size());
  std::vector<int64_t> links_to(arrays);
  lane_targets_.clear();
  int32_t near = 0;
  for (const Lane& lane : out_) {
    const int32_t box = sends_all && lane.box_row > 0 ? arrays - 1 : 0;
    const int32_t array = lane.is_near ? ++near : box;
    const bool by_route = lane.is_near && has_inbox_;
    const int64_t first = lane.is_near ? lane.landing_row : lane.box_row;
    lane_targets_.push_back({array, static_cast<int32_t>(first), by_route});
    links_to[array] += by_route || hop_.pads ? lane.counts.routes : lane.counts.rows;
  }
  const int64_t per_row = shape_.top_k + (sends_all ? sending_.lanes : 0);
  kernels::RowLink* links =
      packing_.begin(planner_, kStream, held_rows_, per_row, std::move(links_to));
  if (links == nullptr) return;
  const auto* targets = lists_->targets.upload(planner_, kStream, lane_targets_);
  planner_.launch(
      kStream, kernels::LinkRoutes{sending_, targets, links, per_row, held_rows_, sending_.size});
}

// The list of routes, or else an empty note, tells a near receiver that its rows are in.
void Leg::send(bool is_new) {
  if (is_new && is_last_) {
    swap_routes();
  } else {
    signal(out_, in_);
  }
  const bool sizes_are_unknown = is_new && hop_.reserves;
  Conveyor::Parcels& rows = conveyor_.rows(hop_.carrier);
  for (const Lane& lane : out_) {
    if (lane.is_near || (lane.counts.rows == 0 && !sizes_are_unknown)) continue;
    const int64_t first = hop_.cargo == Cargo::all_tokens ? 0 : lane.box_row;
    rows.out.push_back({lane.member, rows_of(outbox_, first, lane.counts.rows)});
  }
  for (const Lane& lane : in_) {
    if (lane.is_near || (lane.counts.rows == 0 && !sizes_are_unknown)) continue;
    const int64_t count = sizes_are_unknown ? lane.edge->most_rows : lane.counts.rows;
    rows.in.push_back({lane.member, message_from(lane, count), sizes_are_unknown});
  }
}

void Leg::unpack() {
  count_near(out_, in_);
  if (has_inbox_) unpacking_.spread(kStream, inbox_, {&landing_, 1});
}

// ---- And back

float* Leg::room_for_values() {
  values_sent_ =
      planner_.memory_kind() == MemoryKind::device
          ? board_.slice({most_routes(shape_) * kRouteBytes, arrived_.size * kFloatBytes})
          : lists_->values_sent.take_bytes_of<float>(planner_, arrived_.size);
  return values_sent_.floats();
}

void Leg::sum_by_token() {
  posted_s_ = transport_.context().now_s();
  if (has_inbox_) unpacking_.gather(kStream, {&landing_, 1}, inbox_);
}

// The values, or else empty notes, tell near partners that the results can be read.
void Leg::send_back(bool with_values) {
  Conveyor::Parcels& rows = conveyor_.rows(hop_.carrier);
  if (with_values) {
    values_received_ = lists_->values_received.take_bytes_of<float>(planner_, routes_sent());
  } else {
    signal(in_, out_);
  }
  for (Lane& lane : in_) {
    if (with_values && lane.counts.routes > 0) offer(lane, values_sent_, kFloatBytes);
    if (lane.is_near || lane.counts.rows == 0) continue;
    rows.out.push_back({lane.member, message_from(lane, lane.counts.rows)});
  }
  for (Lane& lane : out_) {
    if (with_values && lane.counts.routes > 0)
      expect(lane, items_of(values_received_, lane.routes(), kFloatBytes), false);
    if (lane.is_near || lane.counts.rows == 0) continue;
    rows.in.push_back({lane.member, rows_of(outbox_, lane.box_row, lane.counts.rows)});
  }
}

void Leg::sum(const Buffer& to, float* values) {
  packing_.gather(kStream, targets_, to);
  if (values == nullptr || !transport_.device().computes()) return;
  for (const Lane& lane : out_)
    fetch(lane, values_sent_, kFloatBytes, items_of(values_received_, lane.routes(), kFloatBytes));
  planner_.launch(
      kStream, kernels::Unsort{values_received_.floats(), sending_.places, values, sending_.size});
}

// Where room is reserved, only the partner that has just read it writes there next.
void Leg::release() {
  if (!hop_.reserves) signal(out_, in_);
  count_near(in_, out_);
}

// ---- Helpers

// These three take a list with an item for each of a lane's routes to its other end.
void Leg::offer(Lane& lane, const Buffer& list, int64_t item_bytes) {
  lane.listed = lane.routes();
  conveyor_.notes().out.push_back({lane.member, lane.shares_lists
                                                    ? Buffer::of_one(lane.listed)
                                                    : items_of(list, lane.listed, item_bytes)});
}

void Leg::expect(Lane& lane, const Buffer& room, bool is_at_most) {
  conveyor_.notes().in.push_back(lane.shares_lists
                                     ? Parcel{lane.member, Buffer::of_one(lane.listed)}
                                     : Parcel{lane.member, room, is_at_most});
}

// `list` is this rank's own, which lies where the partner's does.
void Leg::fetch(const Lane& lane, const Buffer& list, int64_t item_bytes, const Buffer& room) {
  if (!lane.shares_lists || lane.counts.routes == 0) return;
  const Buffer part = items_of(list, lane.listed, item_bytes);
  const int rank = conveyor_.rank_of(lane.member);
  planner_.copy(kStream, rank == transport_.rank() ? part : transport_.counterpart(rank, part),
                room);
}

Buffer Leg::rows_of(const Buffer& array, int64_t first, int64_t count) const {
  const Range elements{first * shape_.width, count * shape_.width};
  if (elements.end() > array.count) throw std::logic_error("an exchange's buffer is too small");
  return array.slice(elements);
}

Buffer Leg::message_from(const Lane& lane, int64_t rows) const {
  return has_inbox_ ? rows_of(inbox_, lane.box_row, rows)
                    : rows_of(landing_, lane.landing_row, rows);
}

void Leg::signal(const std::vector<Lane>& to, const std::vector<Lane>& from) {
  const auto list = [](const std::vector<Lane>& lanes, std::vector<Parcel>& notes) {
    for (const Lane& lane : lanes) {
      if (lane.is_near && lane.counts.routes > 0) notes.push_back({lane.member, {}});
    }
  };
  list(to, conveyor_.notes().out);
  list(from, conveyor_.notes().in);
}

// Mapped memory counts as the messages that it replaces.
void Leg::count_near(const std::vector<Lane>& to, const std::vector<Lane>& from) {
  const double now_s = transport_.context().now_s();
  const int me = transport_.rank();
  for (const bool incoming : {false, true}) {
    for (const Lane& lane : incoming ? from : to) {
      const int peer = conveyor_.rank_of(lane.member);
      if (!lane.is_near || peer == me || lane.counts.rows == 0) continue;
      transport_.traffic().add({posted_s_, now_s, lane.counts.rows * shape_.row_bytes(),
                                incoming ? peer : me, incoming ? me : peer, kNearTag.number(),
                                incoming});
    }
  }
}

}  // namespace synclab::moe
