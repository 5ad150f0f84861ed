// The mixture-of-experts transformer. In its later layers the feed-forward block is
//
//   y = shared(x) + the sum over a token's routes of weight expert(x).
#pragma once

#include <memory>

#include "model/transformer.h"
#include "moe/layer/runtime.h"

namespace synclab::moe {

// One rank's model. Without a runtime it can only be measured.
std::unique_ptr<Transformer> make_transformer(const Setup& setup, Runtime* runtime);

}  // namespace synclab::moe
