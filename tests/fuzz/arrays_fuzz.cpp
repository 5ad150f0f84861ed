// A file as safetensors and as a token file.
#include <algorithm>
#include <cmath>

#include "model/data/token_file.h"
#include "model/safetensors.h"
#include "tests/fuzz/fuzz.h"

namespace synclab::testing {

void fuzz(const std::filesystem::path& file) {
  read_or_refuse([&] {
    const Safetensors all(file);
    for (const auto& [name, tensor] : all.tensors()) {
      require(tensor.offset_bytes + tensor.bytes() <= tensor.file->bytes(),
              "a tensor lies in its file");
      std::vector<float> values(tensor.count());
      tensor.read(0, values);
      require(std::ranges::all_of(values, [](float x) { return std::isfinite(x); }),
              "weights are finite");
    }
  });
  read_or_refuse([&] {
    const TokenFile tokens(file, 300);
    for (int64_t i = 0; i < tokens.size(); ++i)
      require(tokens[i] >= 0 && tokens[i] < 300, "a token is in the vocabulary");
  });
}

}  // namespace synclab::testing
