// One member's part in one hop: what it sends to whom, what comes to it, and the steps that move
// that. Exchange puts the steps in order; each is a stage of the Conveyor.
//
// A partner is *near* if this rank can write its landing: the rank itself, or one whose memory it
// maps. Rows for a near partner are not packed and sent but written straight to their places, and
// on the way back summed straight from there. Notes tell when those places are free, and filled.
#pragma once

#include <span>
#include <vector>

#include "moe/conveyor.h"
#include "moe/paths.h"
#include "moe/route.h"
#include "moe/row_map.h"

namespace synclab::moe {

// Orders `items` by key(item), which is below `keys`. Those with equal keys keep their order.
class CountingSort {
 public:
  template <class Key>
  void operator()(std::vector<int32_t>& items, int keys, Key key) {
    starts_.assign(keys + 1, 0);
    for (const int32_t item : items) ++starts_[key(item) + 1];
    for (int i = 0; i < keys; ++i) starts_[i + 1] += starts_[i];
    sorted_.resize(items.size());
    for (const int32_t item : items) sorted_[starts_[key(item)]++] = item;
    items.swap(sorted_);
  }

 private:
  std::vector<int32_t> starts_;
  std::vector<int32_t> sorted_;
};

struct SentBytes {
  int64_t inside_node = 0;  // to other ranks
  int64_t across_nodes = 0;
};

class Leg {
 public:
  // `arrays` are arenas of the sizes that `paths` gives.
  Leg(Conveyor& conveyor, const Paths& paths, int hop, std::span<const Buffer> arrays);

  const Hop& hop() const { return hop_; }
  const Buffer& landing() const { return landing_; }

  // In the order of senders and then of slots. Once they have landed, a route's row is in
  // landing().
  std::span<const Route> arrived() const { return arrived_; }
  int64_t landed_rows() const { return landed_rows_; }
  void add_sent(SentBytes& bytes) const;

  // Planning, once for each routing. The rows of `held` are in an array of `rows`.
  void sort(std::span<const Route> held, int64_t rows, std::span<const int> member_by_slot);
  void swap_counts();
  void make_room();
  void swap_routes();
  void land_routes();

  // There.
  void swap_places();
  void pack(const Buffer& from, bool is_new);
  void send(bool is_new);
  void unpack();

  // And back. A value for each route can go along: from those of arrived() to those of `held`.
  void sum_by_token();
  void send_back(std::span<float> values, bool with_values);
  void sum(const Buffer& to, std::span<float> values);
  void release();

 private:
  struct Counts {
    int64_t routes = 0;
    int64_t rows = 0;  // of the message
  };

  // What goes to one partner, or comes from one.
  struct Lane {
    int member = 0;
    bool is_near = false;
    const Edge* edge = nullptr;
    Counts counts;
    int64_t first_route = 0;
    int64_t box_row = 0;      // of its message, in the outbox or the inbox
    int64_t landing_row = 0;  // at the receiver

    Range routes() const { return {first_route, counts.routes}; }
  };

  std::vector<Lane> make_lanes(const std::vector<Edge>& edges) const;
  void list_routes(Lane& lane, std::span<const Route> held, std::span<const int32_t> picked);
  void link_lane(const Lane& lane, int array);
  Buffer rows_of(const Buffer& array, int64_t first, int64_t count) const;
  Buffer message_from(const Lane& lane, int64_t rows) const;
  void signal(const std::vector<Lane>& to, const std::vector<Lane>& from);
  void count_near(const std::vector<Lane>& to, const std::vector<Lane>& from);

  Conveyor& conveyor_;
  Transport& transport_;
  const ExchangeShape& shape_;
  const Hop& hop_;
  bool is_last_;
  bool has_inbox_;
  Buffer landing_;
  Buffer inbox_;
  Buffer outbox_;
  std::vector<Lane> out_;
  std::vector<Lane> in_;
  std::vector<int> lane_by_owner_;

  // The outbox, each near partner's landing, and the outbox again for the copies of all_tokens.
  std::vector<Buffer> targets_;

  int64_t held_rows_ = 0;
  std::vector<Route> sent_;         // lane by lane; a route's row is in its message
  std::vector<int32_t> origins_;    // by sent route, its number among those held
  std::vector<int32_t> from_rows_;  // by sent route, its row where it is held
  std::vector<Route> arrived_;
  int64_t landed_rows_ = 0;
  std::shared_ptr<void> route_room_;  // if the hop reserves
  std::vector<float> values_;         // by sent route
  RowMap packing_;
  RowMap unpacking_;
  double posted_s_ = 0;

  CountingSort sort_;
  std::vector<int32_t> order_;
  std::vector<int32_t> message_rows_;  // by held row, in the message that is being listed
};

}  // namespace synclab::moe
