#include "moe/experts.h"

#include <fmt/core.h>

#include <algorithm>

#include "model/feed_forward.h"

namespace synclab::moe {

// A row for each arrival. Backward has the same arrays for the gradients.
struct Experts::Arrays {
  Buffer x;          // [rows, hidden]
  float* gate_up;    // [rows, 2 width]
  float* activated;  // [rows, width]
  Buffer y;          // [rows, hidden], before weighting
};

Experts::Experts(ParameterLayout& layout, const std::string& name, const Setup& setup, int index)
    : placement_(setup.placements[index]),
      index_(index),
      hidden_(setup.transformer.hidden),
      width_(setup.expert_width()),
      activation_(formula_of(setup.transformer.activation)),
      first_tensor_(static_cast<int>(layout.tensors().size())) {
  for (int expert = 0; expert < placement_.experts(); ++expert) {
    const int holder = placement_.members() == 1 ? kEveryWorker : placement_.home_of(expert);
    const std::string prefix = fmt::format("{}.{}", name, expert);
    layout.add(prefix + ".gate_up", 2 * width_, hidden_, Initial::normal, holder,
               Slicing::by_rows({width_, width_}));
    layout.add(prefix + ".down", hidden_, width_, Initial::normal, holder, Slicing::by_columns());
  }
}

void Experts::fetch_replicas(const Pass& pass, Runtime& runtime) const {
  ReplicaRoom& room = runtime.replicas();
  const std::vector<Loans::Loan>& lent = room.loans(index_).lent;
  for (int64_t loan = 0; loan < std::ssize(lent); ++loan) {
    for (const Matrix matrix : {gate_up, down}) {
      const Buffer copy = room.lent(loan).slice(range_of(matrix));
      const int number = tensor(lent[loan].slot, matrix);
      pass.launch(
          kernels::Sum{{{pass.store.acquire(number)}, 1}, {{copy.floats()}, 1}, copy.count});
      pass.store.release(number);
    }
  }
  runtime.exposed().time([&] { room.lend_weights(index_); });
}

// The rows of an expert lie together, so each matrix of each expert is one product.
void Experts::forward(const Pass& pass, Runtime& runtime, const Exchange& exchange,
                      Saved& saved) const {
  const int64_t rows = exchange.arrivals();
  const Arrays a = carve(saved.memory.take(pass.device, floats(rows)), rows);
  exchange.arrival_map().gather(Stream::compute, {&exchange.rows(), 1}, a.x);
  for (const auto& [slot, mine, routes] : exchange.by_slot()) {
    float* both = a.gate_up + mine.begin * 2 * width_;
    float* activated = a.activated + mine.begin * width_;
    multiply(pass, runtime, slot, gate_up,
             {as_is(a.x.floats() + mine.begin * hidden_), transposed({}), both, mine.count,
              2 * width_, hidden_});
    pass.launch(kernels::Gate{activation_, both, activated, mine.count, width_});
    multiply(pass, runtime, slot, down,
             {as_is(activated), transposed({}), a.y.floats() + mine.begin * hidden_, mine.count,
              hidden_, width_});
  }
  exchange.arrival_map().spread(Stream::compute, a.y, {&exchange.rows(), 1}, true);
}

const float* Experts::backward(const Pass& pass, Runtime& runtime, const Exchange& exchange,
                               Saved& saved, std::vector<bool>& begun) const {
  const int64_t rows = exchange.arrivals();
  const RowMap& map = exchange.arrival_map();
  const Arrays a = carve(saved.memory.take(pass.device, floats(rows)), rows);
  const Arrays d = carve(runtime.scratch(floats(rows)), rows);
  float* d_weights = saved.d_weights.take(pass.device, rows).floats();
  map.gather(Stream::compute, {&exchange.rows(), 1}, d.y);
  pass.launch(kernels::WeighRowsBackward{a.y.floats(), map.links(), d.y.floats(), d_weights, rows,
                                         hidden_});

  for (const auto& [slot, mine, routes] : exchange.by_slot()) {
    const int64_t n = mine.count;
    const int64_t vectors = mine.begin * hidden_;
    const int64_t inner = mine.begin * width_;
    const float* dy = d.y.floats() + vectors;
    float* d_both = d.gate_up + 2 * inner;

    multiply(pass, runtime, slot, down,
             {as_is(dy), as_is({}), d.activated + inner, n, width_, hidden_});
    Gradient dw = gradient(pass, runtime, slot, down, begun);
    pass.gemm({transposed(dy), as_is(a.activated + inner), dw.data, hidden_, width_, n, 1,
               dw.accumulate});
    pass.launch(kernels::GateBackward{activation_, a.gate_up + 2 * inner, d.activated + inner,
                                      d_both, n, width_});
    multiply(pass, runtime, slot, gate_up,
             {as_is(d_both), as_is({}), d.x.floats() + vectors, n, hidden_, 2 * width_});
    dw = gradient(pass, runtime, slot, gate_up, begun);
    pass.gemm({transposed(d_both), as_is(a.x.floats() + vectors), dw.data, 2 * width_, hidden_, n,
               1, dw.accumulate});
    begun[owner_of(runtime, slot)] = true;
  }
  map.spread(Stream::compute, d.x, {&exchange.rows(), 1});
  return d_weights;
}

void Experts::release_gradients(const Pass& pass, Runtime& runtime,
                                std::vector<bool>& begun) const {
  const Range slots = placement_.slots_of(runtime.me());
  for (auto slot = static_cast<int>(slots.begin); slot < slots.end(); ++slot) {
    if (begun[slot] || owner_of(runtime, slot) != slot) continue;
    for (const Matrix matrix : {gate_up, down}) {  // no token came
      const Gradient dw = gradient(pass, runtime, slot, matrix, begun);
      if (!dw.accumulate) pass.launch(kernels::Sum{{}, {{dw.data}, 1}, range_of(matrix).count});
    }
  }

  ReplicaRoom& room = runtime.replicas();
  runtime.exposed().time([&] { room.return_gradients(index_); });
  const std::vector<Loans::Loan>& lent = room.loans(index_).lent;
  for (int64_t loan = 0; loan < std::ssize(lent); ++loan) {
    for (const Matrix matrix : {gate_up, down}) {
      const Buffer theirs = room.lent(loan).slice(range_of(matrix));
      float* sum = pass.store.acquire_gradient(tensor(lent[loan].slot, matrix)).data;
      pass.launch(kernels::Sum{{{sum, theirs.floats()}, 2}, {{sum}, 1}, theirs.count});
    }
  }

  for (int expert = placement_.experts() - 1; expert >= 0; --expert) {
    if (placement_.home_of(expert) != runtime.me()) continue;
    for (const Matrix matrix : {down, gate_up}) {
      pass.store.release_gradient(tensor(placement_.copies_of(expert)[0], matrix));
    }
  }
}

Experts::Arrays Experts::carve(const Buffer& memory, int64_t rows) const {
  int64_t used = 0;
  const auto take = [&](int64_t width) {
    return memory.slice({std::exchange(used, used + round_up(rows, 16) * width), rows * width});
  };
  return {take(hidden_), take(2 * width_).floats(), take(width_).floats(), take(hidden_)};
}

int64_t Experts::floats(int64_t rows) const {
  return round_up(rows, 16) * (2 * hidden_ + 3 * width_);
}

Range Experts::range_of(Matrix matrix) const {
  const int64_t count = hidden_ * width_;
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

// With the slot's matrix as the second operand. Other parts travel on in between.
void Experts::multiply(const Pass& pass, Runtime& runtime, int slot, Matrix matrix,
                       Gemm product) const {
  const auto loan = loan_of(runtime, slot);
  product.b.data = loan ? runtime.replicas().weights(index_, *loan).slice(range_of(matrix)).floats()
                        : pass.store.acquire(tensor(slot, matrix));
  pass.gemm(product);
  if (!loan) pass.store.release(tensor(slot, matrix));
  runtime.progress();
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
