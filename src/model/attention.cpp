#include "model/attention.h"

#include <cmath>

namespace synclab {

// B sequences, T tokens each, H heads of size D.
struct Attention::Arrays {
  float* q;              // [B, H, T, D], rotated
  float* k;              // likewise
  float* v;              // [B, H, T, D]
  float* probabilities;  // [B, H, T, T]
  float* merged;         // [B, T, H D]

  float* packed;    // [B, T, 3 H D]: q, k and v, or their gradients, side by side
  float* by_head;   // [B, H, T, D]
  float* d_head;    // [B, H, T, D]
  float* d_scores;  // [B, H, T, T]
};

Attention::Attention(ParameterLayout& layout, const std::string& name, int64_t hidden,
                     int64_t heads)
    : hidden_(hidden),
      heads_(heads),
      head_size_(hidden / heads),
      qkv_(layout, name + ".qkv", hidden, 3 * hidden),
      output_(layout, name + ".output", hidden, hidden) {}

void Attention::measure(Shape shape, Memory& memory) const { carve(shape, memory); }

void Attention::forward(const Pass& pass, Memory memory, const float* x, float* y) const {
  const Arrays a = carve(pass.shape, memory);
  const int64_t t = pass.shape.length;
  const int64_t matrices = pass.shape.sequences * heads_;

  qkv_.forward(pass, x, a.packed);
  pass.launch(move(pass, a.packed, a.q, true, 3 * hidden_, true));
  pass.launch(move(pass, a.packed + hidden_, a.k, true, 3 * hidden_, true));
  pass.launch(move(pass, a.packed + 2 * hidden_, a.v, true, 3 * hidden_, false));

  pass.gemm({as_is(a.q), transposed(a.k), a.probabilities, t, t, head_size_, matrices});
  pass.launch(kernels::CausalSoftmax{a.probabilities, matrices, t, scale()});
  pass.gemm({as_is(a.probabilities), as_is(a.v), a.by_head, t, head_size_, t, matrices});

  pass.launch(move(pass, a.by_head, a.merged, false, hidden_, false));
  output_.forward(pass, a.merged, y);
}

void Attention::backward(const Pass& pass, Memory memory, const float* x, const float* dy,
                         float* dx) const {
  const Arrays a = carve(pass.shape, memory);
  const int64_t t = pass.shape.length;
  const int64_t matrices = pass.shape.sequences * heads_;

  output_.backward(pass, a.merged, dy, a.packed);
  pass.launch(move(pass, a.packed, a.by_head, true, hidden_, false));

  // With O = P V:  dP = dO V^T  and  dV = P^T dO.
  pass.gemm({as_is(a.by_head), transposed(a.v), a.d_scores, t, t, head_size_, matrices});
  pass.gemm({transposed(a.probabilities), as_is(a.by_head), a.d_head, t, head_size_, t, matrices});
  pass.launch(move(pass, a.d_head, a.packed + 2 * hidden_, false, 3 * hidden_, false));

  // With S = Q K^T:  dQ = dS K  and  dK = dS^T Q.
  pass.launch(kernels::CausalSoftmaxBackward{a.probabilities, a.d_scores, matrices, t, scale()});
  pass.gemm({as_is(a.d_scores), as_is(a.k), a.d_head, t, head_size_, t, matrices});
  pass.launch(move(pass, a.d_head, a.packed, false, 3 * hidden_, true));
  pass.gemm({transposed(a.d_scores), as_is(a.q), a.d_head, t, head_size_, t, matrices});
  pass.launch(move(pass, a.d_head, a.packed + hidden_, false, 3 * hidden_, true));

  qkv_.backward(pass, x, a.packed, dx);
}

Attention::Arrays Attention::carve(Shape shape, Memory& memory) const {
  const int64_t vectors = shape.tokens() * hidden_;
  const int64_t scores = shape.tokens() * heads_ * shape.length;
  auto& [saved, scratch, state] = memory;
  return {saved.take(vectors),   saved.take(vectors),   saved.take(vectors),
          saved.take(scores),    saved.take(vectors),   scratch.take(3 * vectors),
          scratch.take(vectors), scratch.take(vectors), scratch.take(scores)};
}

kernels::MoveHeads Attention::move(const Pass& pass, const float* from, float* to, bool to_heads,
                                   int64_t stride, bool rotate) const {
  return {.from = from,
          .to = to,
          .to_heads = to_heads,
          .angles = rotate ? pass.rope_angles : nullptr,
          .sequences = pass.shape.sequences,
          .length = pass.shape.length,
          .heads = heads_,
          .size = head_size_,
          .stride = stride};
}

float Attention::scale() const { return 1 / std::sqrt(static_cast<float>(head_size_)); }

std::vector<float> rope_angles(int64_t length, int64_t head_size, double base) {
  const int64_t half = head_size / 2;
  std::vector<float> table(length * head_size);
  for (int64_t i = 0; i < half; ++i) {
    const double frequency = std::pow(base, -static_cast<double>(i) / static_cast<double>(half));
    for (int64_t position = 0; position < length; ++position) {
      const double angle = static_cast<double>(position) * frequency;
      table[position * head_size + i] = static_cast<float>(std::cos(angle));
      table[position * head_size + half + i] = static_cast<float>(std::sin(angle));
    }
  }
  return table;
}

}  // namespace synclab
