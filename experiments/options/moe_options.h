// The options about experts that train and exchange share, and those of train alone.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "experiments/cli/options.h"
#include "moe/setup.h"
#include "runtime/exchanges.h"
#include "train/parallel/device_mesh.h"

namespace synclab {

const moe::MoePreset* find_moe_preset(std::string_view name);

struct MoeOptions {
  std::vector<ExchangeKind> exchanges;
  moe::MoeConfig config;
  std::shared_ptr<const moe::Routing> routing;  // null for the learned router
  bool traces_routes = false;
};

// The options overrule `preset`. If its shape is only a guess, so does what a routing file shows.
MoeOptions read_moe_options(Options& options, const moe::MoePreset& preset,
                            bool shape_is_a_guess = false);

// One for each of these layers.
std::vector<moe::Placement> read_expert_placements(Options& options, std::span<const int> layers,
                                                   int experts, int ep_size);

struct MoeTraining {
  ExchangeKind exchange;
  moe::Setup setup;  // it still lacks the tokens and the paths
};

// Workers that are not `in_step` cannot share experts.
MoeTraining read_moe_training(Options& options, const moe::MoePreset& preset,
                              const DeviceMesh& mesh, bool in_step);

// For a model without experts.
void refuse_moe_options(const Options& options);

}  // namespace synclab
