// Matrix products on one core.
//
// Eigen's own product zeroes its result first and stalls on memory while it packs, which costs a
// third of its speed on the few rows and cold weights of a training step. This one is built on
// Eigen's packets, writes its result once, and fetches the next weights while it multiplies.
#pragma once

#include <cstdint>

#include "core/range.h"
#include "device/buffer.h"
#include "device/product.h"

namespace synclab::cpu {

class Matmul {
 public:
  // Cuts of the result between cores should fall on multiples of this.
  static constexpr int64_t kGrain = 192;

  Matmul();

  // Computes these rows and columns of matrix `index` of the batch. The order of each element's
  // sum does not depend on them, so neither does the result on the number of threads.
  // The product must have its strides.
  void run(const Product& product, int64_t index, Range rows, Range columns);

 private:
  // The same into floats, of which `c` is the first of these rows and columns.
  void run_into(const Product& product, int64_t index, Range rows, Range columns, float* c,
                int64_t stride);

  Allocation widened_;  // part of an operand in bf16, as floats
  Allocation sums_;     // part of a result in bf16, until it is complete
  Allocation packed_a_;
  Allocation packed_b_;
};

}  // namespace synclab::cpu
