// For a Model that takes Surroundings, and Partners that know only fp32.
#include "model/model.h"

#include <stdexcept>

#include "model/partners.h"

namespace synclab {
namespace {

float* floats_of(View values) {
  if (values.type != ElementType::f32) throw std::logic_error("these partners take only fp32");
  return values.as<float>();
}

}  // namespace

void ModelParallelGroup::all_reduce(View part, int64_t count, int layer, Phase phase) {
  if (floats_of(part) != term()) throw std::logic_error("these partners sum from the start");
  sum(count, layer, phase);
}

void ModelParallelGroup::send_values(Phase phase, View values, int64_t count) {
  send(phase, floats_of(values), count);
}

void ModelParallelGroup::receive_values(Phase phase, View values, int64_t count) {
  receive(phase, floats_of(values), count);
}

std::vector<std::unique_ptr<MicroBatch>> Model::allocate_micro_batches(
    Device& device, Shape largest, int64_t count, const ModelContext& context) const {
  const auto [replica, stage, slice] = context.coordinate;
  return make_micro_batches(device, largest, count,
                            Surroundings{{replica, stage, slice}, context.group, context.repeater});
}

std::vector<std::unique_ptr<MicroBatch>> Model::make_micro_batches(
    Device& device, Shape largest, int64_t count, const Surroundings& surroundings) const {
  const auto [replica, stage, slice] = surroundings.position;
  return allocate_micro_batches(
      device, largest, count,
      ModelContext{{replica, stage, slice}, surroundings.partners, surroundings.repeater});
}

}  // namespace synclab
