// How many tokens each expert of each layer has had, from a CSV file or from a result file.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace synclab::moe {

struct LayerLoads {
  int layer = 0;
  std::vector<double> by_expert;
};

// In the order of the layers, summed over the steps. With `experts` at 0 there are as many as the
// file names. One that a layer does not name has no load.
std::vector<LayerLoads> read_loads(const std::filesystem::path& path, int experts);

}  // namespace synclab::moe
