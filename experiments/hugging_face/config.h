// Hugging Face's config.json: the one reader, and a writer.
#pragma once

#include <filesystem>
#include <string>

#include "moe/config.h"

namespace synclab::hugging_face {

struct Description {
  TransformerConfig transformer;
  moe::MoeConfig moe;            // with no experts in a dense model
  int64_t sliding_window = 0;    // if attention reaches only so far
  std::filesystem::path source;  // the config.json that it came from, if any

  bool has_experts() const { return moe.experts > 0; }
};

// Both take the file or its folder. This one reads only what an exchange needs, from any mixture of
// experts.
Description read_shape(const std::filesystem::path& path);

// A Llama or a Mixtral. Whatever we would not compute as `transformers` does is refused.
Description read_model(const std::filesystem::path& path);

// Keeps what the source says of other things, such as special tokens. Refuses a model that is
// neither a Llama nor a Mixtral.
std::string config_text(const Description& model);

}  // namespace synclab::hugging_face
