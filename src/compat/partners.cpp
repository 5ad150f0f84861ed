// For Partners that know only fp32.
#include "model/partners.h"

#include <stdexcept>

namespace synclab {
namespace {

float* floats_of(View values) {
  if (values.type != ElementType::f32) throw std::logic_error("these partners take only fp32");
  return values.as<float>();
}

}  // namespace

void Partners::all_reduce(View part, int64_t count, int layer, Phase phase) {
  if (floats_of(part) != term()) throw std::logic_error("these partners sum from the start");
  sum(count, layer, phase);
}

void Partners::send_values(Phase phase, View values, int64_t count) {
  send(phase, floats_of(values), count);
}

void Partners::receive_values(Phase phase, View values, int64_t count) {
  receive(phase, floats_of(values), count);
}

}  // namespace synclab
