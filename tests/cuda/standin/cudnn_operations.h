// The products, reductions and pointwise operations into which cuDNN's frontend expands attention,
// and their evaluation. It knows nothing of attention: scale, mask and softmax are the graph's.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <vector>

namespace standin::graph {

using Dims = std::array<int64_t, 4>;  // batch, heads, rows, columns

struct Tensor {
  int64_t uid = 0;
  Dims dims{};
  Dims strides{};
  int64_t alignment_bytes = 0;
  bool is_bf16 = false;
  bool is_float = false;
  bool is_virtual = false;  // has no memory
  bool is_by_value = false;

  int64_t count() const { return dims[0] * dims[1] * dims[2] * dims[3]; }
  int64_t span_bytes() const;
};

enum class Kind {
  matmul,
  transpose,
  sum,
  max,
  add,
  sub,
  mul,
  div,
  exp,
  log,
  identity,
  row_index,
  column_index,
  at_least,
  select  // the first input where the third holds, else the second
};

struct Operation {
  Kind kind;
  std::vector<Tensor> inputs;
  Tensor output;
};

// Whether the dimensions of its inputs make those of its output.
bool fits(const Operation& operation);

// What the tensors that are not virtual stand for, by their uids.
struct Arguments {
  std::map<int64_t, void*> memory;  // that the host can reach
  std::map<int64_t, float> scalars;
};

// In the order given. With `any_order` the last product's sums start anywhere, as atomics would.
void evaluate(const std::vector<Operation>& operations, const Arguments& arguments, bool any_order);

}  // namespace standin::graph
