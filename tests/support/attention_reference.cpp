#include "tests/support/attention_reference.h"

#include <algorithm>
#include <cmath>

namespace synclab::testing {
namespace {

double dot(const float* a, const float* b, int64_t count) {
  double sum = 0;
  for (int64_t i = 0; i < count; ++i) sum += double{a[i]} * b[i];
  return sum;
}

void add_scaled(double* to, double factor, const float* from, int64_t count) {
  for (int64_t i = 0; i < count; ++i) to[i] += factor * from[i];
}

void attend(const AttentionShape& shape, const std::vector<float>& qkv,
            const std::vector<float>& d_out, int64_t token, int64_t head,
            AttentionReference& result) {
  const int64_t position = token % shape.length;
  const int64_t kv_head = head / (shape.heads / shape.kv_heads);
  const int64_t query = token * shape.qkv_width() + head * shape.key_size;
  const int64_t out = token * shape.out_width() + head * shape.value_size;
  const auto row = [&](int64_t j) { return (token - position + j) * shape.qkv_width(); };
  const auto key = [&](int64_t j) {
    return row(j) + shape.keys_offset() + kv_head * shape.key_size;
  };
  const auto value = [&](int64_t j) {
    return row(j) + shape.values_offset() + kv_head * shape.value_size;
  };
  const double scale = 1 / std::sqrt(static_cast<double>(shape.key_size));

  std::vector<double> scores(position + 1);
  for (int64_t j = 0; j <= position; ++j) {
    scores[j] = scale * dot(&qkv[query], &qkv[key(j)], shape.key_size);
  }
  const double largest = std::ranges::max(scores);
  double sum = 0;
  for (const double score : scores) sum += std::exp(score - largest);
  const double log_sum = largest + std::log(sum);
  result.log_sums[(token / shape.length * shape.heads + head) * shape.length + position] = log_sum;

  std::vector<double> weights(position + 1);
  std::vector<double> d_weights(position + 1);
  double mean_d_weight = 0;
  for (int64_t j = 0; j <= position; ++j) {
    weights[j] = std::exp(scores[j] - log_sum);
    d_weights[j] = dot(&d_out[out], &qkv[value(j)], shape.value_size);
    mean_d_weight += weights[j] * d_weights[j];
    add_scaled(&result.out[out], weights[j], &qkv[value(j)], shape.value_size);
    add_scaled(&result.d_qkv[value(j)], weights[j], &d_out[out], shape.value_size);
  }
  for (int64_t j = 0; j <= position; ++j) {
    const double d_product = scale * weights[j] * (d_weights[j] - mean_d_weight);
    add_scaled(&result.d_qkv[query], d_product, &qkv[key(j)], shape.key_size);
    add_scaled(&result.d_qkv[key(j)], d_product, &qkv[query], shape.key_size);
  }
}

}  // namespace

AttentionReference attention_reference(const AttentionShape& shape, const std::vector<float>& qkv,
                                       const std::vector<float>& d_out) {
  AttentionReference result{.out = std::vector<double>(shape.tokens() * shape.out_width()),
                            .log_sums = std::vector<double>(shape.tokens() * shape.heads),
                            .d_qkv = std::vector<double>(shape.tokens() * shape.qkv_width())};
  for (int64_t token = 0; token < shape.tokens(); ++token) {
    for (int64_t head = 0; head < shape.heads; ++head) {
      attend(shape, qkv, d_out, token, head, result);
    }
  }
  return result;
}

}  // namespace synclab::testing
