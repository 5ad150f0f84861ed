#include "moe/layer/experts.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

namespace synclab::moe {
namespace {

Range rows_of(std::span<const SlotLoad> slots) {
  const int64_t first = slots.front().arrivals.begin;
  return {first, slots.back().arrivals.end() - first};
}

}  // namespace

// A row for each arrival.
struct Experts::Arrays {
  Buffer x;      // [rows, hidden]
  View gate_up;  // [rows, 2 width]
  Buffer y;      // [rows, hidden], before weighting

  // Scratch.
  View activated;  // [rows, width]; in backward at first its gradient
  Buffer dx;
  View d_gate_up;
  Buffer dy;
};

Experts::Experts(ParameterLayout& layout, const std::string& name, const Setup& setup, int index)
    : placement_(setup.placements[index]),
      index_(index),
      hidden_(setup.transformer.hidden),
      gate_{formula_of(setup.transformer.activation), setup.expert_width()},
      first_tensor_(static_cast<int>(layout.tensors().size())) {
  const int64_t width = gate_.width;
  for (int expert = 0; expert < placement_.experts(); ++expert) {
    const int holder = placement_.members() == 1 ? kEveryWorker : placement_.home_of(expert);
    const std::string prefix = fmt::format("{}.{}", name, expert);
    layout.add(prefix + ".gate_up", 2 * width, hidden_, Initial::normal, holder,
               Slicing::by_rows({width, width}));
    layout.add(prefix + ".down", hidden_, width, Initial::normal, holder, Slicing::by_columns());
  }
}

void Experts::fetch_replicas(const Pass& pass, Runtime& runtime) const {
  ReplicaRoom& room = runtime.replicas();
  const std::vector<Loans::Loan>& lent = room.loans(index_).lent;
  for (int64_t loan = 0; loan < std::ssize(lent); ++loan) {
    for (const Matrix matrix : {gate_up, down}) {
      const Buffer copy = room.lent_weights(loan).slice(range_of(matrix));
      const int number = tensor(lent[loan].slot, matrix);
      pass.add({pass.store.acquire_weights(number)}, copy, copy.count);
      pass.store.release(number);
    }
  }
  runtime.exposed().time({"replicas"}, [&] { room.lend_weights(index_); });
}

void Experts::forward(const Pass& pass, Runtime& runtime, const Exchange& exchange,
                      Saved& saved) const {
  const Arrays a = carve(pass, runtime, saved, exchange.arrivals());
  exchange.arrival_map().gather(Stream::compute, {&exchange.rows(), 1}, a.x);
  for (const Slots slots : in_groups(pass, runtime, exchange.by_slot())) {
    const Range rows = rows_of(slots);
    const int64_t first = rows.begin * gate_.width;
    multiply(pass, runtime, slots, gate_up, Phase::forward, a.x, a.gate_up);
    gate_.forward(pass, a.gate_up + 2 * first, a.activated + first, rows.count);
    multiply(pass, runtime, slots, down, Phase::forward, a.activated, a.y);
  }
  exchange.arrival_map().spread(Stream::compute, a.y, {&exchange.rows(), 1}, true);
}

const float* Experts::backward(const Pass& pass, Runtime& runtime, const Exchange& exchange,
                               Saved& saved, std::vector<bool>& begun) const {
  const RowMap& map = exchange.arrival_map();
  const Arrays a = carve(pass, runtime, saved, exchange.arrivals());
  float* d_weights = saved.d_weights.take(pass.device, exchange.arrivals()).floats();
  map.gather(Stream::compute, {&exchange.rows(), 1}, a.dy);
  pass.launch_typed([&]<class T>(T) {
    return kernels::WeighRowsBackwardAs<T>{a.y.as<T>(), map.links(),         a.dy.as<T>(),
                                           d_weights,   exchange.arrivals(), hidden_};
  });

  for (const Slots slots : in_groups(pass, runtime, exchange.by_slot())) {
    const Range rows = rows_of(slots);
    const int64_t first = rows.begin * gate_.width;
    multiply(pass, runtime, slots, down, Phase::backward, a.dy, a.activated);
    gate_.backward(pass, a.gate_up + 2 * first, a.activated + first, a.d_gate_up + 2 * first,
                   rows.count);
    add_gradients(pass, runtime, slots, down, a.activated, a.dy, begun);
    multiply(pass, runtime, slots, gate_up, Phase::backward, a.d_gate_up, a.dx);
    add_gradients(pass, runtime, slots, gate_up, a.x, a.d_gate_up, begun);
    for (const SlotLoad& load : slots) begun[owner_of(runtime, load.slot)] = true;
  }
  map.spread(Stream::compute, a.dx, {&exchange.rows(), 1});
  return d_weights;
}

void Experts::release_gradients(const Pass& pass, Runtime& runtime,
                                std::vector<bool>& begun) const {
  const Range slots = placement_.slots_of(runtime.me());
  for (auto slot = static_cast<int>(slots.begin); slot < slots.end(); ++slot) {
    if (begun[slot] || owner_of(runtime, slot) != slot) continue;
    for (const Matrix matrix : {gate_up, down}) {  // no token came
      const Gradient dw = gradient(pass, runtime, slot, matrix, begun);
      if (!dw.accumulate) pass.add({}, dw.data, range_of(matrix).count);
    }
  }

  ReplicaRoom& room = runtime.replicas();
  runtime.exposed().time({"replicas"}, [&] { room.return_gradients(index_); });
  const std::vector<Loans::Loan>& lent = room.loans(index_).lent;
  for (int64_t loan = 0; loan < std::ssize(lent); ++loan) {
    for (const Matrix matrix : {gate_up, down}) {
      const Buffer theirs = room.returned_gradient(loan).slice(range_of(matrix));
      float* sum = pass.store.acquire_gradient(tensor(lent[loan].slot, matrix)).data;
      pass.add({sum, theirs}, sum, theirs.count);
    }
  }

  for (int expert = placement_.experts() - 1; expert >= 0; --expert) {
    if (placement_.home_of(expert) != runtime.me()) continue;
    for (const Matrix matrix : {down, gate_up}) {
      pass.store.release_gradient(tensor(placement_.copies_of(expert)[0], matrix));
    }
  }
}

Experts::Arrays Experts::carve(const Pass& pass, Runtime& runtime, Saved& saved,
                               int64_t rows) const {
  const auto cut = [&](Carver& kept, Carver& scratch) {
    const auto take = [&](Carver& memory, int64_t width) {
      return memory.take(rows * width, pass.precision)
          .buffer(rows * width, pass.device.memory_kind());
    };
    return Arrays{take(kept, hidden_),    take(kept, 2 * gate_.width),
                  take(kept, hidden_),    take(scratch, gate_.width),
                  take(scratch, hidden_), take(scratch, 2 * gate_.width),
                  take(scratch, hidden_)};
  };
  Carver kept;
  Carver scratch;
  cut(kept, scratch);
  kept = Carver(saved.memory.take(pass.device, kept.used_bytes(), ElementType::byte).data());
  scratch = Carver(runtime.scratch(scratch.used_bytes()).data());
  return cut(kept, scratch);
}

// The slots whose products are one operation: all of them, but for two copies of one expert, which
// add to the same gradient. A CPU takes one at a time, since messages move on only between calls.
std::vector<Experts::Slots> Experts::in_groups(const Pass& pass, Runtime& runtime,
                                               Slots slots) const {
  std::vector<Slots> groups;
  std::set<int> owners;
  for (size_t i = 0; i < slots.size(); ++i) {
    const int owner = owner_of(runtime, slots[i].slot);
    if (i == 0 || !pass.device.runs_beside_host() || owners.contains(owner)) {
      groups.push_back(slots.subspan(i, 0));
      owners.clear();
    }
    owners.insert(owner);
    groups.back() = {groups.back().data(), groups.back().size() + 1};
  }
  return groups;
}

Range Experts::range_of(Matrix matrix) const {
  const int64_t count = hidden_ * gate_.width;
  return matrix == gate_up ? Range{0, 2 * count} : Range{2 * count, count};
}

std::optional<int64_t> Experts::loan_of(Runtime& runtime, int slot) const {
  const std::vector<Loans::Loan>& borrowed = runtime.replicas().loans(index_).borrowed;
  const auto loan = std::ranges::find(borrowed, slot, &Loans::Loan::slot);
  return loan == borrowed.end() ? std::nullopt : std::optional(loan - borrowed.begin());
}

// The slot whose gradient this one's goes into. Copies at the expert's home share one.
int Experts::owner_of(Runtime& runtime, int slot) const {
  return loan_of(runtime, slot) ? slot : placement_.copies_of(placement_.expert_in(slot))[0];
}

// Each slot's rows of `to` = those of `from` times its matrix: W^T forward, and W backward. Other
// parts travel on afterwards.
void Experts::multiply(const Pass& pass, Runtime& runtime, Slots slots, Matrix matrix, Phase phase,
                       View from, View to) const {
  const bool is_forward = phase == Phase::forward;
  const int64_t k = is_forward ? inputs_of(matrix) : outputs_of(matrix);
  const int64_t n = is_forward ? outputs_of(matrix) : inputs_of(matrix);
  std::vector<Product> products;
  for (const auto& [slot, rows, routes] : slots) {
    const auto loan = loan_of(runtime, slot);
    const View weights = loan ? runtime.replicas().weights(index_, *loan).slice(range_of(matrix))
                              : pass.store.acquire_weights(tensor(slot, matrix));
    products.push_back(
        {{from + rows.begin * k}, {weights, is_forward}, {to + rows.begin * n}, rows.count, n, k});
  }
  pass.device.multiply_grouped(Stream::compute, products);
  for (const SlotLoad& load : slots) {
    if (!loan_of(runtime, load.slot)) pass.store.release(tensor(load.slot, matrix));
  }
  runtime.progress();
}

// dW = dy^T x, over each slot's rows.
void Experts::add_gradients(const Pass& pass, Runtime& runtime, Slots slots, Matrix matrix, View x,
                            View dy, const std::vector<bool>& begun) const {
  const int64_t m = outputs_of(matrix);
  const int64_t n = inputs_of(matrix);
  std::vector<Product> products;
  for (const auto& [slot, rows, routes] : slots) {
    const Gradient dw = gradient(pass, runtime, slot, matrix, begun);
    products.push_back({transpose(dy + rows.begin * m),
                        {x + rows.begin * n},
                        {dw.data},
                        m,
                        n,
                        rows.count,
                        1,
                        dw.accumulate});
  }
  pass.device.multiply_grouped(Stream::compute, products);
}

Gradient Experts::gradient(const Pass& pass, Runtime& runtime, int slot, Matrix matrix,
                           const std::vector<bool>& begun) const {
  const auto loan = loan_of(runtime, slot);
  Gradient dw = loan ? Gradient{runtime.replicas().gradient(*loan).slice(range_of(matrix)).floats()}
                     : pass.store.acquire_gradient(tensor(slot, matrix));
  dw.accumulate = dw.accumulate || begun[owner_of(runtime, slot)];
  return dw;
}

}  // namespace synclab::moe
