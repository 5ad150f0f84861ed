// Causal attention and its gradient in float64, straight from their definitions.
#pragma once

#include <vector>

#include "device/attention.h"

namespace synclab::testing {

// Laid out as in AttentionCall.
struct AttentionReference {
  std::vector<double> out;
  std::vector<double> log_sums;
  std::vector<double> d_qkv;
};

AttentionReference attention_reference(const AttentionShape& shape, const std::vector<float>& qkv,
                                       const std::vector<float>& d_out);

}  // namespace synclab::testing
