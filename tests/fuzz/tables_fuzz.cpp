// A file as a table of layers and as experts' loads.
#include <cmath>

#include "model/layer_table.h"
#include "moe/routing/loads.h"
#include "tests/fuzz/fuzz.h"

namespace synclab::testing {

void fuzz(const std::filesystem::path& file) {
  const auto is_sound = [](double value) { return std::isfinite(value) && value >= 0; };
  read_or_refuse([&] {
    for (const TableLayer& layer : read_layers(file)) {
      require(layer.parameters >= 0 && is_sound(layer.forward.seconds) &&
                  is_sound(layer.backward.flops),
              "a layer's figures are finite and not negative");
    }
  });
  read_or_refuse([&] {
    for (const moe::LayerLoads& layer : moe::read_loads(file, 8)) {
      require(layer.by_expert.size() == 8 && is_sound(layer.by_expert[0]),
              "every expert has a load");
    }
  });
}

}  // namespace synclab::testing
