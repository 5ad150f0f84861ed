// An estimate of the workspace of cuDNN's attention on an H100, for predictions made without one.
// It is what cuDNN 9.19 asks for when it is given an H100's description; no GPU has confirmed it.
#pragma once

#include "core/range.h"
#include "device/attention.h"

namespace synclab {

// Backward's, which is the larger. The terms are those of CompositeSDPABackwardNode in cuDNN's
// frontend 1.35 (node/scaled_dot_product_flash_attention.h). The frontend itself lays out
// softmax_sum and dQ_accum. It leaves dK_fullhead, dV_fullhead and dP to cuDNN's engine.
inline int64_t cudnn_workspace_bytes(const AttentionShape& shape) {
  constexpr int64_t kBf16Bytes = element_bytes(ElementType::bf16);
  constexpr int64_t kEngineBytes = 256;
  const int64_t queries = shape.tokens() * shape.heads;
  const int64_t softmax_sum = queries * kFloatBytes;

  // With grouped keys, each query head has its own dK and dV until the group's are added up.
  const auto full_head = [&](int64_t size) {
    return shape.kv_heads == shape.heads ? 0 : round_up(queries * size * kBf16Bytes, 128);
  };

  // The fast form adds into dQ in fp32, in any order. The deterministic one keeps the gradient of
  // every score, in whole tiles, and multiplies that by K afterwards.
  const int64_t dq_accum = queries * shape.key_size * kFloatBytes;
  const int64_t dp = shape.sequences * shape.heads * round_up(shape.length, 64) *
                     round_up(shape.length, 128) * kBf16Bytes;
  return kEngineBytes + softmax_sum + full_head(shape.key_size) + full_head(shape.value_size) +
         (shape.deterministic ? dp : dq_accum);
}

}  // namespace synclab
