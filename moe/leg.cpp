#include "moe/leg.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <stdexcept>
#include <utility>

namespace synclab::moe {
namespace {

constexpr Tag kNearTag{Channel::tokens, 1};

template <class T>
Buffer bytes_of(std::span<T> all, Range range) {
  return Buffer::of(all.subspan(range.begin, range.count));
}

}  // namespace

Leg::Leg(Conveyor& conveyor, const Paths& paths, int hop, std::span<const Buffer> arrays)
    : conveyor_(conveyor),
      transport_(conveyor.transport()),
      shape_(paths.shape()),
      hop_(paths.hop(hop)),
      is_last_(hop + 1 == paths.hops()),
      has_inbox_(paths.has_inbox(hop)),
      landing_(arrays[paths.number_of(hop, Box::landing)]),
      inbox_(arrays[paths.number_of(hop, Box::inbox)]),
      outbox_(arrays[paths.number_of(hop, Box::outbox)]),
      out_(make_lanes(paths.out_of(hop, conveyor.me()))),
      in_(make_lanes(paths.into(hop, conveyor.me()))),
      targets_{outbox_},
      packing_(transport_.device(), Stream::tokens, shape_.width),
      unpacking_(transport_.device(), Stream::tokens, shape_.width) {
  for (int owner = 0; owner < shape_.members(); ++owner) {
    const auto lane =
        std::ranges::lower_bound(out_, hop_.next(conveyor.me(), owner), {}, &Lane::member);
    lane_by_owner_.push_back(static_cast<int>(lane - out_.begin()));
  }
  for (const Lane& lane : out_) {
    if (!lane.is_near) continue;
    const int rank = conveyor.rank_of(lane.member);
    targets_.push_back(rank == transport_.rank() ? landing_
                                                 : transport_.counterpart(rank, landing_));
  }
  if (hop_.cargo == Cargo::all_tokens) targets_.push_back(outbox_);
  if (!hop_.reserves || in_.empty()) return;
  // Not zeroed, so that only the pages that are used cost memory.
  const int64_t routes = in_.back().edge->reserved_row + in_.back().edge->most_routes;
  route_room_.reset(::operator new(routes * sizeof(Route)), [](void* p) { ::operator delete(p); });
}

// A library must get every row. All tokens must reach a neighbour, or it would be no all-gather.
std::vector<Leg::Lane> Leg::make_lanes(const std::vector<Edge>& edges) const {
  std::vector<Lane> lanes;
  lanes.reserve(edges.size());
  for (const Edge& edge : edges) {
    const bool is_me = edge.member == conveyor_.me();
    const bool is_mapped = !is_me && transport_.maps(conveyor_.rank_of(edge.member));
    lanes.push_back({.member = edge.member,
                     .is_near = hop_.carrier != Carrier::library &&
                                (is_me || (is_mapped && hop_.cargo != Cargo::all_tokens)),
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

void Leg::sort(std::span<const Route> held, int64_t rows, std::span<const int> member_by_slot) {
  const auto lane_of = [&](int32_t i) { return lane_by_owner_[member_by_slot[held[i].slot]]; };
  order_.resize(held.size());
  std::iota(order_.begin(), order_.end(), 0);
  sort_(order_, shape_.slots, [&](int32_t i) { return held[i].slot; });
  if (!is_last_) sort_(order_, static_cast<int>(out_.size()), lane_of);

  held_rows_ = rows;
  sent_.clear();
  origins_.clear();
  from_rows_.clear();
  message_rows_.assign(rows, kNone);
  int64_t box_rows = 0;
  auto first = order_.cbegin();
  for (int index = 0; index < std::ssize(out_); ++index) {
    const auto last =
        std::partition_point(first, order_.cend(), [&](int32_t i) { return lane_of(i) <= index; });
    Lane& lane = out_[index];
    list_routes(lane, held, {std::exchange(first, last), last});
    lane.box_row = box_rows;
    if (!lane.is_near) box_rows += lane.counts.rows;
    if (lane.counts.routes > lane.edge->most_routes) {
      throw std::logic_error("a rank has more routes than its exchange was made for");
    }
  }
  rows_of(outbox_, 0, box_rows);
}

void Leg::list_routes(Lane& lane, std::span<const Route> held, std::span<const int32_t> picked) {
  lane.first_route = std::ssize(sent_);
  int32_t rows = 0;
  const auto add = [&](Route route, int32_t origin) {
    from_rows_.push_back(route.row);
    origins_.push_back(origin);
    if (hop_.cargo == Cargo::each_route) route.row = rows++;
    if (hop_.cargo == Cargo::each_token) {
      if (message_rows_[route.row] == kNone) message_rows_[route.row] = rows++;
      route.row = message_rows_[route.row];
    }
    sent_.push_back(route);
  };

  // Fills the slots below `slot` up to the capacity.
  const Range slots = Range{0, shape_.slots}.part(lane.member, shape_.members());
  const auto pad_below = [&](int64_t slot) {
    while (hop_.pads && rows < (slot - slots.begin) * shape_.capacity) {
      add({conveyor_.me(), kNone, static_cast<int32_t>(slots.begin + rows / shape_.capacity)},
          kNone);
    }
  };
  for (const int32_t origin : picked) {
    pad_below(held[origin].slot);
    add(held[origin], origin);
  }
  pad_below(slots.end());

  for (const int32_t origin : picked) message_rows_[held[origin].row] = kNone;
  lane.counts = {std::ssize(sent_) - lane.first_route,
                 hop_.cargo == Cargo::all_tokens ? held_rows_ : rows};
}

void Leg::swap_counts() {
  for (Lane& lane : out_)
    conveyor_.notes().out.push_back({lane.member, Buffer::of_one(lane.counts)});
  for (Lane& lane : in_) conveyor_.notes().in.push_back({lane.member, Buffer::of_one(lane.counts)});
}

void Leg::make_room() {
  int64_t routes = 0;
  int64_t box_rows = 0;
  landed_rows_ = 0;
  for (Lane& lane : in_) {
    lane.first_route = std::exchange(routes, routes + lane.counts.routes);
    lane.box_row = box_rows;
    if (has_inbox_ && !lane.is_near) box_rows += lane.counts.rows;
    if (!hop_.reserves) lane.landing_row = landed_rows_;
    landed_rows_ = lane.landing_row + (is_last_ ? lane.counts.routes : lane.counts.rows);
  }
  rows_of(landing_, 0, landed_rows_);
  rows_of(inbox_, 0, box_rows);
  arrived_.resize(routes);
  if (has_inbox_) unpacking_.begin(box_rows, 1);
}

void Leg::swap_routes() {
  Conveyor::Parcels& notes = conveyor_.notes();
  for (const Lane& lane : out_) {
    if (lane.counts.routes == 0 && !hop_.reserves) continue;
    notes.out.push_back({lane.member, bytes_of(std::span(sent_), lane.routes())});
  }
  for (const Lane& lane : in_) {
    if (hop_.reserves) {
      Route* room = static_cast<Route*>(route_room_.get()) + lane.edge->reserved_row;
      notes.in.push_back({lane.member, Buffer::of(std::span(room, lane.edge->most_routes)), true});
    } else if (lane.counts.routes > 0) {
      notes.in.push_back({lane.member, bytes_of(std::span(arrived_), lane.routes())});
    }
  }
}

void Leg::land_routes() {
  if (hop_.reserves) {
    const std::span<const Parcel> lists = conveyor_.came();
    for (size_t i = 0; i < in_.size(); ++i) {
      const int64_t routes = lists[i].data.bytes() / int64_t{sizeof(Route)};
      in_[i].counts = {routes, routes};
    }
    make_room();
    for (size_t i = 0; i < in_.size(); ++i) {
      std::copy_n(lists[i].data.as<Route>(), in_[i].counts.routes,
                  arrived_.begin() + in_[i].first_route);
    }
  }
  for (const Lane& lane : in_) {
    for (int64_t i = 0; i < lane.counts.routes; ++i) {
      Route& route = arrived_[lane.first_route + i];
      const int64_t row = lane.landing_row + (is_last_ ? i : route.row);
      if (has_inbox_ && !lane.is_near) {
        unpacking_.link(static_cast<int32_t>(lane.box_row + route.row), 0, row);
      }
      route.row = static_cast<int32_t>(row);
    }
  }
  if (has_inbox_) unpacking_.finish();
}

// ---- There

// This also tells a near sender that the landing is free.
void Leg::swap_places() {
  for (Lane& lane : in_) {
    if (!lane.is_near || lane.counts.routes == 0) continue;
    conveyor_.notes().out.push_back({lane.member, Buffer::of_one(lane.landing_row)});
  }
  for (Lane& lane : out_) {
    if (!lane.is_near || lane.counts.routes == 0) continue;
    conveyor_.notes().in.push_back({lane.member, Buffer::of_one(lane.landing_row)});
  }
}

void Leg::pack(const Buffer& from, bool is_new) {
  posted_s_ = transport_.context().now_s();
  const auto arrays = static_cast<int>(targets_.size());
  const bool packs_once = hop_.cargo == Cargo::all_tokens;
  if (is_new) {
    packing_.begin(held_rows_, arrays);
    int near = 0;
    for (const Lane& lane : out_) {
      const int box = packs_once && lane.box_row > 0 ? arrays - 1 : 0;
      link_lane(lane, lane.is_near ? ++near : box);
    }
    packing_.finish();
  }
  packing_.spread(from, std::span(targets_).first(packs_once ? arrays - 1 : arrays));
}

void Leg::link_lane(const Lane& lane, int array) {
  const int64_t first = lane.is_near ? lane.landing_row : lane.box_row;
  const bool by_route = hop_.cargo == Cargo::each_route || (lane.is_near && is_last_);
  if (!by_route && hop_.cargo == Cargo::all_tokens) {
    for (int32_t row = 0; row < held_rows_; ++row) packing_.link(row, array, first + row);
    return;
  }
  int64_t rows = 0;  // a message's rows are in the order in which its routes first need them
  for (int64_t i = lane.first_route; i < lane.routes().end(); ++i) {
    if (!by_route && sent_[i].row < rows) continue;
    if (!sent_[i].is_padding()) packing_.link(from_rows_[i], array, first + rows);
    ++rows;
  }
}

// A near receiver takes the list of routes, or else an empty note, as the sign that its rows are
// in.
void Leg::send(bool is_new) {
  is_new&& is_last_ ? swap_routes() : signal(out_, in_);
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
  if (has_inbox_) unpacking_.spread(inbox_, {&landing_, 1});
}

// ---- And back

void Leg::sum_by_token() {
  posted_s_ = transport_.context().now_s();
  if (has_inbox_) unpacking_.gather({&landing_, 1}, inbox_);
}

// The values, or else empty notes, tell near partners that the results can be read.
void Leg::send_back(std::span<float> values, bool with_values) {
  Conveyor::Parcels& notes = conveyor_.notes();
  Conveyor::Parcels& rows = conveyor_.rows(hop_.carrier);
  if (!with_values) signal(in_, out_);
  values_.resize(with_values ? sent_.size() : 0);
  for (const Lane& lane : in_) {
    if (with_values && lane.counts.routes > 0) {
      notes.out.push_back({lane.member, bytes_of(values, lane.routes())});
    }
    if (lane.is_near || lane.counts.rows == 0) continue;
    rows.out.push_back({lane.member, message_from(lane, lane.counts.rows)});
  }
  for (const Lane& lane : out_) {
    if (with_values && lane.counts.routes > 0) {
      notes.in.push_back({lane.member, bytes_of(std::span(values_), lane.routes())});
    }
    if (lane.is_near || lane.counts.rows == 0) continue;
    rows.in.push_back({lane.member, rows_of(outbox_, lane.box_row, lane.counts.rows)});
  }
}

void Leg::sum(const Buffer& to, std::span<float> values) {
  packing_.gather(targets_, to);
  for (size_t i = 0; i < values_.size(); ++i) {
    if (origins_[i] != kNone) values[origins_[i]] = values_[i];
  }
}

// Where room is reserved, only the partner that has just read it writes there next.
void Leg::release() {
  if (!hop_.reserves) signal(out_, in_);
  count_near(in_, out_);
}

// ---- Helpers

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
