#include "moe/config.h"

#include <array>

#include "core/error.h"
#include "core/json.h"
#include "core/text.h"
#include "core/text_file.h"

namespace synclab::moe {
namespace {

constexpr int64_t kWidest = 1 << 20;

std::optional<JsonValue> first_of(const JsonValue& object,
                                  std::initializer_list<const char*> keys) {
  for (const char* key : keys) {
    if (auto value = object.find(key)) return value;
  }
  return std::nullopt;
}

int integer_or(const JsonValue& object, const char* key, int least, int most, int fallback) {
  const auto value = object.find(key);
  return value ? static_cast<int>(value->integer(least, most)) : fallback;
}

void read_router(const JsonValue& json, MoeConfig& moe) {
  moe.top_k = static_cast<int>(
      json.at("num_experts_per_tok").integer(1, std::min(moe.experts, kMostChoices)));
  moe.groups = integer_or(json, "n_group", 1, moe.experts, 1);
  moe.top_groups = integer_or(json, "topk_group", 1, moe.groups, moe.groups);
  // DeepSeek-V2 names groups even where it does not use them.
  if (const auto method = json.find("topk_method");
      method && lower(trim(method->text())) == "greedy") {
    moe.groups = moe.top_groups = 1;
  }
  const auto scoring = json.find("scoring_func");
  if (scoring ? lower(trim(scoring->text())) == "sigmoid" : moe.limits_groups())
    moe.scoring = Scoring::sigmoid;
  if (const auto normalise = json.find("norm_topk_prob")) moe.normalise = normalise->boolean();
  if (const auto scale = json.find("routed_scaling_factor")) moe.scale = scale->number();
}

}  // namespace

std::span<const MoePreset> moe_presets() {
  static constexpr std::array<MoePreset, 6> kPresets{{
      {"tiny-moe",
       {.vocabulary = 256, .hidden = 128, .layers = 4, .heads = 4, .feed_forward = 384},
       {.experts = 8,
        .top_k = 2,
        .expert_width = 128,
        .shared_experts = 1,
        .dense_layers = 1,
        .aux_loss = 0.01,
        .z_loss = 0.001},
       1e-3},
      {"small-moe",
       {.vocabulary = 32000, .hidden = 768, .layers = 12, .heads = 12, .feed_forward = 2048},
       {.experts = 32,
        .top_k = 4,
        .expert_width = 384,
        .shared_experts = 1,
        .dense_layers = 1,
        .scoring = Scoring::sigmoid,
        .groups = 4,
        .top_groups = 2,
        .scale = 2.5,
        .aux_loss = 0.0001,
        .bias_rate = 0.001},
       1e-4},
      {"deepseek-v3",
       {.hidden = 7168, .layers = 61},
       {.experts = 256,
        .top_k = 8,
        .expert_width = 2048,
        .shared_experts = 1,
        .dense_layers = 3,
        .scoring = Scoring::sigmoid,
        .groups = 8,
        .top_groups = 4,
        .scale = 2.5}},
      {"mixtral",
       {.hidden = 4096, .layers = 32},
       {.experts = 8, .top_k = 2, .expert_width = 14336}},
      {"qwen3", {.hidden = 2048, .layers = 48}, {.experts = 128, .top_k = 8, .expert_width = 768}},
      {"olmoe",
       {.hidden = 2048, .layers = 16},
       {.experts = 64, .top_k = 8, .expert_width = 1024, .normalise = false}},
  }};
  return kPresets;
}

MoePreset read_hugging_face(const std::filesystem::path& path) {
  std::error_code error;
  const auto file = std::filesystem::is_directory(path, error) ? path / "config.json" : path;
  JsonValue json =
      JsonValue::parse(TextFile(file, "model file", 16 << 20).text(), in_quotes(file.string()));
  if (const auto language_model = json.find("text_config")) json = *language_model;

  const auto experts = first_of(json, {"n_routed_experts", "num_local_experts", "num_experts"});
  if (!experts) {
    refuse(
        "{} has no n_routed_experts, num_local_experts or num_experts; name the config.json of a "
        "mixture of experts",
        json.place());
  }
  MoePreset preset;
  preset.transformer.hidden = json.at("hidden_size").integer(1, kWidest);
  preset.transformer.layers = integer_or(json, "num_hidden_layers", 1, 4096, 1);
  MoeConfig& moe = preset.moe;
  moe.experts = static_cast<int>(experts->integer(1, kMostExperts));
  if (const auto width = first_of(json, {"moe_intermediate_size", "intermediate_size"})) {
    moe.expert_width = width->integer(1, kWidest);
  }
  moe.shared_experts = integer_or(json, "n_shared_experts", 0, kMostExperts, 0);
  moe.dense_layers = integer_or(json, "first_k_dense_replace", 0, 4096, 0);
  read_router(json, moe);
  return preset;
}

}  // namespace synclab::moe
