#include "experiments/model_options.h"

#include <array>
#include <filesystem>

#include "core/text.h"
#include "core/units.h"
#include "experiments/parallel_options.h"
#include "model/layer_table.h"
#include "model/transformer.h"
#include "moe/expert_layer.h"

namespace synclab {
namespace {

constexpr std::array<std::pair<std::string_view, LayerList (*)()>, 2> kTables{
    {{"vgg16", vgg16_layers}, {"resnet50", resnet50_layers}}};

ModelChoice choose_table(Options& options, LayerList layers, const Grid& grid) {
  if (grid.cuts_model() || options.flag("recompute"))
    refuse(
        "a table of layers cannot be cut or recomputed; of the ways to save memory only --zero "
        "applies");
  for (const char* name : {"layers", "data", "seq"}) {
    if (options.given(name)) refuse("--{} does not apply to a table of layers; leave it out", name);
  }
  options.default_to("seq", "1");
  options.resolve("layers", std::ssize(layers));
  return {.model = std::make_unique<LayerTable>(std::move(layers)), .is_table = true, .grid = grid};
}

void read_depth(Options& options, std::string_view name, TransformerConfig& config) {
  options.resolve("model", std::string(name));
  options.default_to("layers", std::to_string(config.layers));
  config.layers = options.integer("layers", 1, 4096);
}

ModelChoice choose_experts(Options& options, moe::MoePreset preset, Grid grid, bool in_step) {
  if (!preset.can_train()) {
    refuse("--model: {} is only a shape for `synclab exchange`; train tiny-moe or small-moe",
           preset.name);
  }
  read_depth(options, preset.name, preset.transformer);
  auto experts = std::make_unique<MoeTraining>(read_moe_training(options, preset, grid, in_step));
  grid.members = experts->setup.members();
  return {moe::make_transformer(experts->setup, nullptr),
          false,
          preset.transformer.vocabulary,
          preset.adamw_learning_rate,
          std::move(experts),
          {},
          grid};
}

std::string describe(const moe::MoePreset& preset) {
  const moe::MoeConfig& config = preset.moe;
  const std::string experts = fmt::format("top {} of {} experts", config.top_k, config.experts);
  if (!preset.can_train()) {
    return fmt::format("for exchange: {}, width {}", experts, preset.transformer.hidden);
  }
  const moe::Setup setup{
      .config = config,
      .transformer = preset.transformer,
      .placements = {static_cast<size_t>(preset.transformer.layers), {config.experts, 1}}};
  return fmt::format("transformer of {} parameters: {} layers of width {}, {}",
                     format_count(moe::make_transformer(setup, nullptr)->layout().count()),
                     preset.transformer.layers, preset.transformer.hidden, experts);
}

}  // namespace

ModelChoice read_model(Options& options, const Grid& grid, bool in_step) {
  options.default_to("model", "tiny");
  const std::string given = options.text("model");
  const std::string name = lower(given);
  if (const moe::MoePreset* preset = find_moe_preset(name))
    return choose_experts(options, *preset, grid, in_step);
  refuse_moe_options(options);
  for (TransformerPreset preset : transformer_presets()) {
    if (preset.name != name) continue;
    read_depth(options, name, preset.config);
    cut_transformer(options, grid, preset.config);
    return {std::make_unique<Transformer>(preset.config),
            false,
            preset.config.vocabulary,
            preset.adamw_learning_rate,
            nullptr,
            {},
            grid};
  }
  for (const auto& [preset, make] : kTables) {
    if (preset != name) continue;
    options.resolve("model", name);
    return choose_table(options, make(), grid);
  }
  if (std::error_code error; std::filesystem::exists(given, error))
    return choose_table(options, read_layers(given), grid);

  std::vector<std::string> known;
  for (const auto& [preset, description] : model_presets()) {
    if (!description.starts_with("for exchange")) known.push_back(preset);
  }
  known.emplace_back("a CSV file of layers");
  refuse("--model: unknown model {}; choose {}", in_quotes(given), either(known));
}

std::vector<std::pair<std::string, std::string>> model_presets() {
  std::vector<std::pair<std::string, std::string>> presets;
  for (const auto& [name, config, learning_rate] : transformer_presets()) {
    presets.emplace_back(name, fmt::format("transformer of {} parameters: {} layers of width {}",
                                           format_count(Transformer(config).layout().count()),
                                           config.layers, config.hidden));
  }
  for (const moe::MoePreset& preset : moe::moe_presets())
    presets.emplace_back(preset.name, describe(preset));
  for (const auto& [name, make] : kTables) {
    presets.emplace_back(name, fmt::format("table of layers with {} parameters",
                                           format_count(LayerTable(make()).layout().count())));
  }
  return presets;
}

}  // namespace synclab
