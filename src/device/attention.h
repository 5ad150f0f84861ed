// Causal attention as one operation of a Device. Its memory is linear in the sequence: forward
// keeps one number for each query, from which backward computes the probabilities again.
#pragma once

#include <string>

#include "device/view.h"

namespace synclab {

struct AttentionShape {
  int64_t sequences = 0;
  int64_t length = 0;
  int64_t heads = 0;
  int64_t kv_heads = 0;  // each serves a run of heads / kv_heads query heads
  int64_t key_size = 0;  // of one head of queries or keys
  int64_t value_size = 0;
  ElementType type = ElementType::f32;  // or bf16
  bool deterministic = false;           // backward must give the same bits every time

  auto operator<=>(const AttentionShape&) const = default;

  int64_t tokens() const { return sequences * length; }

  // A token's row of `qkv` holds the queries' heads, then the keys', then the values'.
  int64_t keys_offset() const { return heads * key_size; }
  int64_t values_offset() const { return (heads + kv_heads) * key_size; }
  int64_t qkv_width() const { return values_offset() + kv_heads * value_size; }
  int64_t out_width() const { return heads * value_size; }
};

// out = softmax(q k^T / sqrt(key_size)) v, where a query sees the keys up to its own position.
// Forward writes `out` and `log_sums`. Backward reads them and `d_out`, and writes `d_qkv`.
struct AttentionCall {
  AttentionShape shape;
  View qkv;                   // [tokens, qkv_width]
  View out;                   // [tokens, out_width]
  float* log_sums = nullptr;  // [sequences, heads, length]: ln of the sum of exp(scaled score)
  Buffer workspace;           // bytes, as Device::prepare_attention() asks for them
  bool is_backward = false;
  View d_out;
  View d_qkv;
};

// What has computed a device's attention so far, or before the first call what is ready to.
struct AttentionReport {
  bool tiled = false;
  bool cudnn = false;
  bool modelled = false;
  std::string warning;  // why cuDNN did not, where it should have
};

}  // namespace synclab
