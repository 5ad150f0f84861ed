#include "moe/exchange.h"

#include <algorithm>
#include <numeric>

namespace synclab::moe {

std::vector<Buffer> allocate_arrays(Transport& transport, const ExchangeShape& shape,
                                    std::span<const int64_t> rows) {
  std::vector<Buffer> arrays;
  arrays.reserve(rows.size());
  for (const int64_t count : rows) {
    arrays.push_back(transport.allocate(count * shape.width, shape.wire));
  }
  return arrays;
}

Exchange::Exchange(Conveyor& conveyor, const Paths& paths, std::span<const Buffer> arrays)
    : conveyor_(conveyor), shape_(paths.shape()), values_(paths.hops() + 1) {
  for (int hop = 0; hop < paths.hops(); ++hop) legs_.emplace_back(conveyor, paths, hop, arrays);
}

// All hops are planned before any row moves, so that no count waits behind a transfer.
int64_t Exchange::dispatch(std::span<const Route> routes, const Placement& placement,
                           const Buffer& x, int64_t first_token) {
  placement_ = &placement;
  routes_.assign(routes.begin(), routes.end());
  for (Route& route : routes_) route.row = static_cast<int32_t>(route.token - first_token);
  conveyor_.begin(dispatch_times_);
  for (int hop = 0; hop < hops(); ++hop) plan(hop);
  return move(x, true);
}

int64_t Exchange::dispatch_again(const Buffer& x) {
  conveyor_.begin(dispatch_times_);
  return move(x, false);
}

void Exchange::plan(int hop) {
  Leg& leg = legs_[hop];
  conveyor_.then(Phase::packing, [this, hop] {
    if (hop > 0) legs_[hop - 1].land_routes();
    legs_[hop].sort(hop == 0 ? routes_ : legs_[hop - 1].arrived(),
                    hop == 0 ? tokens_.count / shape_.width : legs_[hop - 1].landed_rows(),
                    placement_->member_by_slot());
  });
  if (leg.hop().reserves) return;
  conveyor_.then(Phase::counts, [&leg] { leg.swap_counts(); });
  conveyor_.then(Phase::counts, [&leg, is_last = hop + 1 == hops()] {
    leg.make_room();
    if (!is_last) leg.swap_routes();
  });
}

int64_t Exchange::move(const Buffer& x, bool is_new) {
  tokens_ = x;
  is_new_ = is_new;
  for (Leg& leg : legs_) {
    if (leg.hop().reserves) continue;
    conveyor_.then(is_new ? Phase::counts : Phase::transfer, [&leg] { leg.swap_places(); });
  }
  for (int hop = 0; hop < hops(); ++hop) {
    conveyor_.then(Phase::packing, [this, hop] { legs_[hop].pack(held_rows(hop), is_new_); });
    conveyor_.then(Phase::transfer, [this, hop] { legs_[hop].send(is_new_); });
    conveyor_.then(Phase::packing, [this, hop] {
      if (is_new_ && hop + 1 == hops()) sort_arrivals();
      legs_[hop].unpack();
    });
  }
  return conveyor_.ticket();
}

// One source's routes to one slot have all come the same way, in the order of their tokens.
void Exchange::sort_arrivals() {
  legs_.back().land_routes();
  const std::span<const Route> arrived = legs_.back().arrived();
  order_.resize(arrived.size());
  std::iota(order_.begin(), order_.end(), 0);
  if (hops() > 1) sort_(order_, shape_.members(), [&](int32_t i) { return arrived[i].source; });
  sort_(order_, shape_.slots, [&](int32_t i) { return arrived[i].slot; });
  arrivals_.resize(arrived.size());
  std::ranges::transform(order_, arrivals_.begin(), [&](int32_t i) { return arrived[i]; });

  by_slot_.clear();
  padding_ = 0;
  for (int64_t i = 0; i < std::ssize(arrivals_); ++i) {
    const Route& route = arrivals_[i];
    if (by_slot_.empty() || by_slot_.back().slot != route.slot)
      by_slot_.push_back({route.slot, {i, 0}});
    ++by_slot_.back().arrivals.count;
    ++(route.is_padding() ? padding_ : by_slot_.back().routes);
  }
}

int64_t Exchange::combine(const Buffer& y, const float* values) {
  tokens_ = y;
  given_values_ = values;
  if (values != nullptr) {
    values_[0].resize(routes_.size());
    for (int hop = 0; hop < hops(); ++hop) values_[hop + 1].resize(legs_[hop].arrived().size());
  }
  conveyor_.begin(combine_times_);
  for (int hop = hops() - 1; hop >= 0; --hop) {
    conveyor_.then(Phase::packing, [this, hop] {
      const bool takes_values = given_values_ != nullptr && hop + 1 == hops();
      for (size_t i = 0; takes_values && i < order_.size(); ++i) {
        values_.back()[order_[i]] = given_values_[i];
      }
      legs_[hop].sum_by_token();
    });
    conveyor_.then(Phase::transfer, [this, hop] {
      legs_[hop].send_back(values_[hop + 1], given_values_ != nullptr);
    });
    conveyor_.then(Phase::packing, [this, hop] { legs_[hop].sum(held_rows(hop), values_[hop]); });
  }
  for (Leg& leg : legs_) conveyor_.then(Phase::transfer, [&leg] { leg.release(); });
  return conveyor_.ticket();
}

SentBytes Exchange::sent() const {
  SentBytes bytes;
  for (const Leg& leg : legs_) leg.add_sent(bytes);
  return bytes;
}

}  // namespace synclab::moe
