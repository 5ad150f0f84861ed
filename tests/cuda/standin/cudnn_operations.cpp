#include "tests/cuda/standin/cudnn_operations.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <limits>
#include <numeric>
#include <ranges>

#include "tests/cuda/standin/standin.h"

namespace standin::graph {
namespace {

// To the nearest, and on a tie to even.
float to_bf16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t rounded = (bits + 0x7fff + (bits >> 16 & 1)) & 0xffff0000;
  return std::bit_cast<float>(std::isnan(value) ? 0x7fc00000 : rounded);
}

// A tensor's values for one sequence of the batch, dense.
struct Values {
  int64_t heads = 0;
  int64_t rows = 0;
  int64_t columns = 0;
  std::vector<float> all;

  explicit Values(const Dims& dims, float value = 0)
      : heads(dims[1]), rows(dims[2]), columns(dims[3]), all(heads * rows * columns, value) {}

  // Of a tensor with `of_heads` heads. Fewer heads each serve a run, and one row serves all.
  int64_t offset(int64_t head, int64_t of_heads, int64_t i) const {
    return (head / (of_heads / heads) * rows + (rows == 1 ? 0 : i)) * columns;
  }

  template <class Visit>
  void each_row(Visit visit) {
    for (int64_t head = 0; head < heads; ++head) {
      for (int64_t i = 0; i < rows; ++i) visit(head, i, &all[offset(head, heads, i)]);
    }
  }

  void round() { std::ranges::transform(all, all.begin(), to_bf16); }
};

// `visit` gets each value and its index in the tensor's memory.
template <class Visit>
void each_stored(Values& values, const Tensor& tensor, int64_t sequence, Visit visit) {
  const Dims& strides = tensor.strides;
  const int64_t start = tensor.dims[0] == 1 ? 0 : sequence * strides[0];
  values.each_row([&](int64_t head, int64_t i, float* row) {
    const int64_t first = start + head * strides[1] + i * strides[2];
    for (int64_t j = 0; j < values.columns; ++j) visit(row[j], first + j * strides[3]);
  });
}

Values load(const Tensor& tensor, const Arguments& arguments, int64_t sequence) {
  if (tensor.is_by_value) return Values(tensor.dims, arguments.scalars.at(tensor.uid));
  if (tensor.is_virtual) violation("a cuDNN operation comes before the one that it needs");
  const void* memory = arguments.memory.at(tensor.uid);
  Values values(tensor.dims);
  each_stored(values, tensor, sequence, [&](float& value, int64_t at) {
    value = tensor.is_bf16
                ? std::bit_cast<float>(uint32_t{static_cast<const uint16_t*>(memory)[at]} << 16)
                : static_cast<const float*>(memory)[at];
  });
  return values;
}

void store(Values& values, const Tensor& tensor, const Arguments& arguments, int64_t sequence) {
  void* memory = arguments.memory.at(tensor.uid);
  each_stored(values, tensor, sequence, [&](float value, int64_t at) {
    if (tensor.is_bf16) {
      static_cast<uint16_t*>(memory)[at] = std::bit_cast<uint32_t>(value) >> 16;
    } else {
      static_cast<float*>(memory)[at] = value;
    }
  });
}

// Tensor cores take bf16, whatever type the graph gives an intermediate.
void multiply(const Values& a, Values b, Values& c, bool any_order) {
  b.round();
  const int64_t first = any_order ? static_cast<int64_t>(chance()() % a.columns) : 0;
  c.each_row([&](int64_t head, int64_t i, float* row) {
    const float* factors = &a.all[a.offset(head, c.heads, i)];
    const float* right = &b.all[b.offset(head, c.heads, 0)];
    const auto add = [&](int64_t k) {
      const float factor = to_bf16(factors[k]);
      for (int64_t j = 0; j < c.columns; ++j) row[j] += factor * right[k * c.columns + j];
    };
    for (int64_t k = first; k < a.columns; ++k) add(k);
    for (int64_t k = 0; k < first; ++k) add(k);
  });
}

template <class Combine>
void fold(Values& x, Values& y, float start, Combine combine) {
  std::ranges::fill(y.all, start);
  x.each_row([&](int64_t head, int64_t i, const float* row) {
    float* to = &y.all[y.offset(head, x.heads, i)];
    if (y.columns == 1) {
      *to = std::accumulate(row, row + x.columns, *to, combine);
    } else {
      std::transform(to, to + x.columns, row, to, combine);
    }
  });
}

// An input's row as long as the output's: its own, or its one value repeated.
class Broadcast {
 public:
  Broadcast(const Values* x, const Values& y) : x_(*x), heads_(y.heads), repeated_(y.columns) {}

  const float* row(int64_t head, int64_t i) {
    const float* own = &x_.all[x_.offset(head, heads_, i)];
    if (x_.columns > 1) return own;
    std::ranges::fill(repeated_, *own);
    return repeated_.data();
  }

 private:
  const Values& x_;
  int64_t heads_;
  std::vector<float> repeated_;
};

template <class Function, class... Inputs>
void pointwise(Values& y, Function function, Inputs... inputs) {
  [&](auto... broadcasts) {
    y.each_row([&](int64_t head, int64_t i, float* row) {
      [&](const auto*... rows) {
        for (int64_t j = 0; j < y.columns; ++j) row[j] = function(rows[j]...);
      }(broadcasts.row(head, i)...);
    });
  }(Broadcast(inputs, y)...);
}

void compute(Kind kind, const std::vector<Values*>& x, Values& y, bool any_order) {
  const auto by_index = [&](auto function) {
    y.each_row([&](int64_t head, int64_t i, float* row) {
      for (int64_t j = 0; j < y.columns; ++j) row[j] = function(head, i, j);
    });
  };
  const auto transposed = [&](int64_t head, int64_t i, int64_t j) {
    return x[0]->all[(head * y.columns + j) * y.rows + i];
  };
  const auto larger = [](float a, float b) { return std::max(a, b); };
  const auto select = [](float a, float b, float holds) { return holds != 0 ? a : b; };
  switch (kind) {
    case Kind::matmul: return multiply(*x[0], *x[1], y, any_order);
    case Kind::transpose: return by_index(transposed);
    case Kind::sum: return fold(*x[0], y, 0, std::plus());
    case Kind::max: return fold(*x[0], y, -std::numeric_limits<float>::infinity(), larger);
    case Kind::add: return pointwise(y, std::plus(), x[0], x[1]);
    case Kind::sub: return pointwise(y, std::minus(), x[0], x[1]);
    case Kind::mul: return pointwise(y, std::multiplies(), x[0], x[1]);
    case Kind::div: return pointwise(y, std::divides(), x[0], x[1]);
    case Kind::exp: return pointwise(y, ::expf, x[0]);
    case Kind::log: return pointwise(y, ::logf, x[0]);
    case Kind::identity: return pointwise(y, std::identity(), x[0]);
    case Kind::row_index: return by_index([](int64_t, int64_t i, int64_t) { return i; });
    case Kind::column_index: return by_index([](int64_t, int64_t, int64_t j) { return j; });
    case Kind::at_least: return pointwise(y, std::greater_equal(), x[0], x[1]);
    case Kind::select: return pointwise(y, select, x[0], x[1], x[2]);
  }
}

// Whether `few` can serve `many`, or be reduced from it, in its first `rank` dimensions.
bool serves(const Dims& few, const Dims& many, int rank = 4) {
  return std::ranges::all_of(std::views::iota(0, rank), [&](int d) {
    return few[d] == many[d] || few[d] == 1 || (d == 1 && many[d] % few[d] == 0);
  });
}

Dims swapped(const Dims& dims) { return {dims[0], dims[1], dims[3], dims[2]}; }

}  // namespace

int64_t Tensor::span_bytes() const {
  int64_t last = 0;
  for (size_t d = 0; d < dims.size(); ++d) last += (dims[d] - 1) * strides[d];
  return (last + 1) * (is_bf16 ? 2 : 4);
}

bool fits(const Operation& operation) {
  const auto& [kind, inputs, output] = operation;
  const Dims& x = inputs[0].dims;
  const Dims& y = output.dims;
  switch (kind) {
    case Kind::matmul: {
      const Dims& b = inputs[1].dims;
      return x == Dims{y[0], y[1], y[2], b[2]} && b[0] == y[0] && serves(b, y, 2) && b[3] == y[3];
    }
    case Kind::transpose: return y == swapped(x) && output.strides == swapped(inputs[0].strides);
    case Kind::sum:
    case Kind::max: return x[0] == y[0] && serves(y, x);
    default: return std::ranges::all_of(inputs, [&](const Tensor& t) { return serves(t.dims, y); });
  }
}

void evaluate(const std::vector<Operation>& operations, const Arguments& arguments,
              bool any_order) {
  std::map<int64_t, const Operation*> last_reader;
  const Operation* last_product = nullptr;
  for (const Operation& operation : operations) {
    for (const Tensor& input : operation.inputs) last_reader[input.uid] = &operation;
    if (operation.kind == Kind::matmul) last_product = &operation;
  }
  for (int64_t sequence = 0; sequence < operations[0].output.dims[0]; ++sequence) {
    std::map<int64_t, Values> live;
    for (const Operation& operation : operations) {
      const auto& [kind, inputs, output] = operation;
      std::vector<Values*> x;
      for (const Tensor& input : inputs) {
        if (!live.contains(input.uid)) live.emplace(input.uid, load(input, arguments, sequence));
        x.push_back(&live.at(input.uid));
      }
      Values y(output.dims);
      compute(kind, x, y, any_order && &operation == last_product);
      if (output.is_bf16) y.round();
      if (!output.is_virtual) store(y, output, arguments, sequence);
      live.emplace(output.uid, std::move(y));
      for (const Tensor& input : inputs) {
        if (last_reader[input.uid] == &operation) live.erase(input.uid);
      }
    }
  }
}

}  // namespace standin::graph
