// The bookkeeping of a token exchange: from choices of experts to routes, and from routes to the
// lists that travel and the links that rows follow. moe/choices.cpp and moe/leg.cpp launch these
// in turn with the sort of sort.h, and the host learns only the sort's counts.
//
// In every list of routes, those that share a row stand together.
#pragma once

#include <cstring>

#include "device/kernels/rows.h"
#include "device/kernels/sort.h"

namespace synclab::kernels {

// One token on its way to one expert.
struct Route {
  int32_t source;  // the member of the group whose token it is
  int32_t token;   // among that member's
  int32_t slot;    // the copy of the expert, as a placement numbers them; kNone if it goes nowhere
  float weight;
  int32_t row;  // where the token's vector lies, at whoever holds the route now
};

// Where the routes with the row of route i begin.
SYNCLAB_BODY int64_t first_of_row(const Route* routes, int64_t i) {
  const int32_t row = routes[i].row;
  while (i > 0 && routes[i - 1].row == row) --i;
  return i;
}

// ---- At the tokens' own rank

// Of the choices of each expert, all but the best `capacity` become kNone. The larger weight is the
// better, and then the earlier choice.
struct DropChoices {
  static constexpr bool kIsBookkeeping = true;

  Sorting by_expert;               // with its order
  const float* weights = nullptr;  // by choice; without them all are equal
  int32_t* kept = nullptr;         // by choice; at first the experts
  int64_t capacity = 0;

  SYNCLAB_ANYWHERE int64_t items() const { return by_expert.kinds; }

  // Positive floats are in the order of their bits.
  SYNCLAB_BODY int64_t merit(int32_t choice) const {
    int32_t bits = 0;
    if (weights != nullptr && weights[choice] > 0) memcpy(&bits, weights + choice, sizeof bits);
    return int64_t{bits} << 31 | (0x7fffffff - choice);
  }

  // No two merits are equal, so some bar lets just enough pass. It is found bit by bit.
  template <class Team>
  SYNCLAB_BODY void operator()(Team team, int64_t expert) const {
    const int32_t* choices = by_expert.order + by_expert.starts[expert];
    const int64_t routed = by_expert.starts[expert + 1] - by_expert.starts[expert];
    int64_t bar = 0;
    for (int64_t bit = int64_t{1} << 62, passing = routed; passing > capacity && bit > 0;
         bit /= 2) {
      const int32_t above =
          team.count(routed, [&](int64_t i) { return merit(choices[i]) >= bar + bit; });
      if (above < capacity) continue;
      bar += bit;
      passing = above;
    }
    team.for_indices(routed, [&](int64_t i) {
      if (merit(choices[i]) < bar) kept[choices[i]] = kNone;
    });
  }
};

// A route for each choice. An expert's are dealt to its copies in turn, and each source begins with
// another copy.
struct MakeRoutes {
  static constexpr bool kIsBookkeeping = true;

  Sorting by_expert;  // its places matter only for an expert with several copies
  const float* weights = nullptr;
  const int32_t* copies = nullptr;  // [experts + 1]: where in this table each one's slots begin
  Route* routes = nullptr;
  int64_t count = 0;
  int64_t top_k = 0;
  int64_t source = 0;

  SYNCLAB_ANYWHERE int64_t items() const { return blocks(count); }

  template <class Team>
  SYNCLAB_BODY void operator()(Team team, int64_t block) const {
    for_block(team, count, block, [&](int64_t i) {
      const int32_t token = static_cast<int32_t>(i) / static_cast<int32_t>(top_k);
      routes[i] = {static_cast<int32_t>(source), token, slot_of(i), weights[i], token};
    });
  }

  SYNCLAB_BODY int32_t slot_of(int64_t i) const {
    const int32_t expert = by_expert.keys[i];
    if (expert == kNone) return kNone;
    const int32_t many = copies[expert + 1] - copies[expert];
    if (many == 1) return copies[copies[expert]];
    const int32_t turn =
        static_cast<int32_t>(source) + by_expert.places[i] - by_expert.starts[expert];
    return copies[copies[expert] + turn % many];
  }
};

// ---- At the sender of a hop. A lane is its way to one receiver.

struct SlotWay {
  int32_t lane;
  int32_t number;  // among the slots of its owner
};

// Which row of its message a route gets.
enum class RowRule : uint8_t {
  in_turn,  // the next
  shared,   // the next, unless an earlier route of its row takes this lane too
  padded,   // the next of its slot's `capacity`
  as_held,  // the number that it has here
};

// One sort serves twice. Item i is route i, keyed by its lane. If the rule needs it, item size + i
// stands for its row, and is keyed by lanes + its lane, or by lanes + its slot.
struct Sending {
  const Route* held = nullptr;
  const SlotWay* ways = nullptr;  // by slot
  int32_t* keys = nullptr;
  const int32_t* places = nullptr;
  const int32_t* starts = nullptr;
  Route* sent = nullptr;  // lane by lane, with their rows in the messages
  int64_t size = 0;
  int64_t first_row = 0;  // the number that `held` gives the first of the rows
  int64_t lanes = 0;
  int64_t capacity = 0;
  RowRule rule = RowRule::in_turn;

  SYNCLAB_ANYWHERE bool sorts_rows() const {
    return rule == RowRule::shared || rule == RowRule::padded;
  }
  SYNCLAB_BODY int32_t lane_of(int64_t i) const {
    return held[i].slot == kNone ? kNone : ways[held[i].slot].lane;
  }
  SYNCLAB_BODY int32_t turn_of(int64_t item) const { return places[item] - starts[keys[item]]; }

  // The first route with the row and the lane of route i.
  SYNCLAB_BODY int64_t leader_of(int64_t i) const {
    const int32_t lane = lane_of(i);
    int64_t leader = i;
    for (int64_t j = i - 1; j >= 0 && held[j].row == held[i].row; --j)
      leader = lane_of(j) == lane ? j : leader;
    return leader;
  }
};

struct KeyRoutes {
  static constexpr bool kIsBookkeeping = true;

  Sending s;
  int64_t count = 0;

  SYNCLAB_ANYWHERE int64_t items() const { return blocks(count); }

  template <class Team>
  SYNCLAB_BODY void operator()(Team team, int64_t block) const {
    for_block(team, count, block, [&](int64_t i) {
      const int32_t lane = s.keys[i] = s.lane_of(i);
      if (!s.sorts_rows()) return;
      const bool pads = s.rule == RowRule::padded;
      const bool has_row = lane != kNone && (pads || s.leader_of(i) == i);
      const int32_t key = static_cast<int32_t>(s.lanes) + (pads ? s.held[i].slot : lane);
      s.keys[count + i] = has_row ? key : kNone;
    });
  }
};

struct ListRoutes {
  static constexpr bool kIsBookkeeping = true;

  Sending s;
  int64_t count = 0;

  SYNCLAB_ANYWHERE int64_t items() const { return blocks(count); }

  template <class Team>
  SYNCLAB_BODY void operator()(Team team, int64_t block) const {
    for_block(team, count, block, [&](int64_t i) {
      if (s.keys[i] == kNone) return;
      Route route = s.held[i];
      route.row = static_cast<int32_t>(message_row(i));
      s.sent[s.places[i]] = route;
    });
  }

  SYNCLAB_BODY int64_t message_row(int64_t i) const {
    if (s.rule == RowRule::in_turn) return s.turn_of(i);
    if (s.rule == RowRule::shared) return s.turn_of(count + s.leader_of(i));
    if (s.rule == RowRule::as_held) return s.held[i].row - s.first_row;
    return s.ways[s.held[i].slot].number * s.capacity + s.turn_of(count + i);
  }
};

// Where a lane's rows are written.
struct LaneTarget {
  int32_t array;
  int32_t first_row;
  bool by_route;  // each route gets a row there, whatever the rule says of the message
};

// A row's first `top_k` links are for its routes. Under as_held one for each lane follows.
struct LinkRoutes {
  static constexpr bool kIsBookkeeping = true;

  Sending s;
  const LaneTarget* targets = nullptr;
  RowLink* links = nullptr;  // [rows, per_row], cleared
  int64_t per_row = 0;
  int64_t rows = 0;
  int64_t count = 0;

  SYNCLAB_ANYWHERE int64_t items() const { return blocks(count > rows ? count : rows); }

  template <class Team>
  SYNCLAB_BODY void operator()(Team team, int64_t block) const {
    for_block(team, count, block, [&](int64_t i) { link_route(i); });
    if (s.rule == RowRule::as_held) for_block(team, rows, block, [&](int64_t i) { link_row(i); });
  }

  SYNCLAB_BODY void link_route(int64_t i) const {
    if (s.keys[i] == kNone) return;
    const LaneTarget to = targets[s.keys[i]];
    const bool follows_another = s.rule == RowRule::shared && s.keys[count + i] == kNone;
    if (!to.by_route && (follows_another || s.rule == RowRule::as_held)) return;
    const int32_t row = to.by_route ? s.turn_of(i) : s.sent[s.places[i]].row;
    const int64_t link = (s.held[i].row - s.first_row) * per_row + i - first_of_row(s.held, i);
    links[link] = {to.array, to.first_row + row, 1};
  }

  SYNCLAB_BODY void link_row(int64_t row) const {
    for (int64_t lane = 0; lane < s.lanes; ++lane) {
      const LaneTarget to = targets[lane];
      if (to.by_route) continue;
      links[(row + 1) * per_row - s.lanes + lane] = {to.array,
                                                     to.first_row + static_cast<int32_t>(row), 1};
    }
  }
};

// ---- At the receiver

struct LaneSource {
  int32_t first_received;
  int32_t first_arrived;
  int32_t routes;
  int32_t landing_row;
  int32_t inbox_row;  // or kNone, if its rows do not pass through the inbox
};

// Joins the lanes' lists, and gives each route its row in the landing. The keys sort them by slot
// and then by source.
struct LandRoutes {
  static constexpr bool kIsBookkeeping = true;

  const Route* received = nullptr;
  const LaneSource* sources = nullptr;
  Route* arrived = nullptr;
  RowLink* links = nullptr;  // if wanted: [rows of the inbox, top_k], cleared
  int32_t* keys = nullptr;   // if wanted
  int64_t count = 0;         // of lanes
  int64_t top_k = 0;
  int64_t first_slot = 0;
  int64_t members = 0;
  bool by_route = false;  // each route has a row of its own, even where its message has not

  SYNCLAB_ANYWHERE int64_t items() const { return count; }

  template <class Team>
  SYNCLAB_BODY void operator()(Team team, int64_t lane) const {
    const LaneSource from = sources[lane];
    const Route* list = received + from.first_received;
    team.for_indices(from.routes, [&](int64_t i) {
      Route route = list[i];
      const int32_t row = from.landing_row + (by_route ? static_cast<int32_t>(i) : route.row);
      if (links != nullptr && from.inbox_row != kNone)
        links[(from.inbox_row + route.row) * top_k + i - first_of_row(list, i)] = {0, row, 1};
      route.row = row;
      arrived[from.first_arrived + i] = route;
      if (keys == nullptr) return;
      keys[from.first_arrived + i] =
          static_cast<int32_t>((route.slot - first_slot) * members + route.source);
    });
  }
};

// Links each place in the experts' order to its route's row. With a `capacity`, each key has that
// many places, and the sort's are moved there.
struct LinkArrivals {
  static constexpr bool kIsBookkeeping = true;

  Sorting s;
  const Route* arrived = nullptr;
  RowLink* links = nullptr;  // one a place, cleared
  int64_t count = 0;
  int64_t capacity = 0;

  SYNCLAB_ANYWHERE int64_t items() const { return blocks(count); }

  template <class Team>
  SYNCLAB_BODY void operator()(Team team, int64_t block) const {
    for_block(team, count, block, [&](int64_t i) {
      const int32_t key = s.keys[i];
      if (capacity > 0) s.places[i] += static_cast<int32_t>(key * capacity) - s.starts[key];
      links[s.places[i]] = {0, arrived[i].row, arrived[i].weight};
    });
  }
};

}  // namespace synclab::kernels
