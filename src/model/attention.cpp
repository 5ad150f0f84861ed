#include "model/attention.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace synclab {

// B sequences, T tokens each, H query heads and S shared ones, all of size D. The queries that
// share a key lie together, so the products take them as one matrix of T H / S rows.
struct Attention::Arrays {
  float* q;              // [B, H, T, D], rotated
  float* k;              // [B, S, T, D], rotated
  float* v;              // [B, S, T, D]
  float* probabilities;  // [B, H, T, T]
  float* merged;         // [B, T, H D]

  float* packed;    // [B, T, (H + 2 S) D]: q, k and v, or their gradients, side by side
  float* by_head;   // [B, H, T, D]
  float* d_head;    // [B, H, T, D] at most
  float* d_scores;  // [B, H, T, T]
};

Attention::Attention(ParameterLayout& layout, const std::string& name,
                     const TransformerConfig& config)
    : heads_(config.heads / config.slices),
      shared_heads_(config.shared_heads() / config.slices),
      head_size_(config.head_width()),
      qkv_(layout, name + ".qkv", config.hidden, (heads_ + 2 * shared_heads_) * head_size_,
           Slicing::by_rows(
               {heads_ * head_size_, shared_heads_ * head_size_, shared_heads_ * head_size_})),
      output_(layout, name + ".output", heads_ * head_size_, config.hidden, Slicing::by_columns()) {
}

void Attention::measure(Shape shape, Memory& memory) const { carve(shape, memory); }

void Attention::forward(const Pass& pass, Memory memory, const float* x, float* y) const {
  const Arrays a = carve(pass.shape, memory);
  const int64_t t = pass.shape.length;
  const int64_t rows = heads_ / shared_heads_ * t;
  const int64_t matrices = pass.shape.sequences * shared_heads_;

  qkv_.forward(pass, x, a.packed);
  pass.launch(move(pass, Part::q, a.packed, a.q, true));
  pass.launch(move(pass, Part::k, a.packed, a.k, true));
  pass.launch(move(pass, Part::v, a.packed, a.v, true));

  pass.gemm({as_is(a.q), transposed(a.k), a.probabilities, rows, t, head_size_, matrices});
  pass.launch(kernels::CausalSoftmax{a.probabilities, pass.shape.sequences * heads_, t, scale()});
  pass.gemm({as_is(a.probabilities), as_is(a.v), a.by_head, rows, head_size_, t, matrices});

  pass.launch(move(pass, Part::merged, a.merged, a.by_head, false));
  output_.forward(pass, a.merged, y);
}

void Attention::backward(const Pass& pass, Memory memory, const float* x, const float* dy,
                         float* dx) const {
  const Arrays a = carve(pass.shape, memory);
  const int64_t t = pass.shape.length;
  const int64_t rows = heads_ / shared_heads_ * t;
  const int64_t matrices = pass.shape.sequences * shared_heads_;

  output_.backward(pass, a.merged, dy, a.packed);
  pass.launch(move(pass, Part::merged, a.packed, a.by_head, true));

  // With O = P V:  dP = dO V^T  and  dV = P^T dO.
  pass.gemm({as_is(a.by_head), transposed(a.v), a.d_scores, rows, t, head_size_, matrices});
  pass.gemm(
      {transposed(a.probabilities), as_is(a.by_head), a.d_head, t, head_size_, rows, matrices});
  pass.launch(move(pass, Part::v, a.packed, a.d_head, false));

  // With S = Q K^T:  dQ = dS K  and  dK = dS^T Q.
  pass.launch(kernels::CausalSoftmaxBackward{a.probabilities, a.d_scores,
                                             pass.shape.sequences * heads_, t, scale()});
  pass.gemm({as_is(a.d_scores), as_is(a.k), a.d_head, rows, head_size_, t, matrices});
  pass.launch(move(pass, Part::q, a.packed, a.d_head, false));
  pass.gemm({transposed(a.d_scores), as_is(a.q), a.d_head, t, head_size_, rows, matrices});
  pass.launch(move(pass, Part::k, a.packed, a.d_head, false));

  qkv_.backward(pass, x, a.packed, dx);
}

Attention::Arrays Attention::carve(Shape shape, Memory& memory) const {
  const int64_t queries = shape.tokens() * heads_ * head_size_;
  const int64_t keys = shape.tokens() * shared_heads_ * head_size_;
  const int64_t scores = shape.tokens() * heads_ * shape.length;
  auto& [saved, scratch, state] = memory;
  return {saved.take(queries),   saved.take(keys),      saved.take(keys),
          saved.take(scores),    saved.take(queries),   scratch.take(queries + 2 * keys),
          scratch.take(queries), scratch.take(queries), scratch.take(scores)};
}

kernels::MoveHeads Attention::move(const Pass& pass, Part part, float* by_token, float* by_head,
                                   bool to_heads) const {
  const bool is_shared = part == Part::k || part == Part::v;
  if (is_shared) by_token += (heads_ + (part == Part::v ? shared_heads_ : 0)) * head_size_;
  return {.from = to_heads ? by_token : by_head,
          .to = to_heads ? by_head : by_token,
          .to_heads = to_heads,
          .angles = part == Part::q || part == Part::k ? pass.rope_angles : nullptr,
          .sequences = pass.shape.sequences,
          .length = pass.shape.length,
          .heads = is_shared ? shared_heads_ : heads_,
          .size = head_size_,
          .stride = (heads_ + (part == Part::merged ? 0 : 2 * shared_heads_)) * head_size_};
}

float Attention::scale() const { return 1 / std::sqrt(static_cast<float>(head_size_)); }

std::vector<float> rope_angles(int64_t length, const TransformerConfig& config) {
  const auto& [factor, low_turns, high_turns, scaled_from] = config.rope_scaling;
  const int64_t size = config.head_width();
  const int64_t half = size / 2;
  std::vector<float> table(length * size);
  for (int64_t i = 0; i < half; ++i) {
    double frequency =
        std::pow(config.rope_base, -static_cast<double>(i) / static_cast<double>(half));
    const double turns = static_cast<double>(scaled_from) * frequency / (2 * std::numbers::pi);
    const double slowed = std::clamp((high_turns - turns) / (high_turns - low_turns), 0.0, 1.0);
    frequency *= 1 - slowed * (1 - 1 / factor);
    for (int64_t position = 0; position < length; ++position) {
      const double angle = static_cast<double>(position) * frequency;
      table[position * size + i] = static_cast<float>(std::cos(angle));
      table[position * size + half + i] = static_cast<float>(std::sin(angle));
    }
  }
  return table;
}

}  // namespace synclab
