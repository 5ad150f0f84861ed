#include "experiments/hugging_face/config.h"

#include <algorithm>

#include "core/error.h"
#include "core/text.h"
#include "io/json.h"
#include "io/text_file.h"

namespace synclab::hugging_face {
namespace {

namespace fs = std::filesystem;

constexpr int kWidest = 1 << 20;

constexpr int kMostHeads = 4096;
constexpr int64_t kMostParameters = int64_t{1} << 55;  // which a Llama within the limits never has

std::string word(const JsonValue& value) { return keyword(value.text()); }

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

int read_top_k(const JsonValue& json, int experts) {
  return static_cast<int>(
      json.at("num_experts_per_tok").integer(1, std::min(experts, moe::kMostChoices)));
}

void read_router(const JsonValue& json, moe::MoeConfig& config) {
  config.top_k = read_top_k(json, config.experts);
  config.groups = integer_or(json, "n_group", 1, config.experts, 1);
  config.top_groups = integer_or(json, "topk_group", 1, config.groups, config.groups);
  // DeepSeek-V2 names groups even where it does not use them.
  if (const auto method = json.find("topk_method"); method && word(*method) == "greedy") {
    config.groups = config.top_groups = 1;
  }
  const auto scoring = json.find("scoring_func");
  if (scoring ? word(*scoring) == "sigmoid" : config.limits_groups())
    config.scoring = moe::Scoring::sigmoid;
  if (const auto normalise = json.find("norm_topk_prob")) config.normalise = normalise->boolean();
  if (const auto scale = json.find("routed_scaling_factor")) config.scale = scale->number();
}

fs::path file_at(const fs::path& path) {
  std::error_code error;
  return fs::is_directory(path, error) ? path / "config.json" : path;
}

JsonValue parse(const fs::path& file) {
  return JsonValue::parse(TextFile(file, "model file", 16 << 20).text(), in_quotes(file.string()));
}

[[noreturn]] void unsupported(const JsonValue& value, std::string_view advice) {
  refuse("{}: {} is not supported; {}", value.place(), in_quotes(value.text()), advice);
}

double positive(const JsonValue& value) {
  if (!(value.number() > 1e-30 && value.number() < 1e30)) unsupported(value, "it must be above 0");
  return value.number();
}

void refuse_other_arithmetic(const JsonValue& json) {
  for (const char* key : {"attention_bias", "mlp_bias", "rope_interleaved"}) {
    if (const auto value = json.find(key); value && value->boolean())
      unsupported(*value, "use a model without it");
  }
  for (const char* key : {"attention_dropout", "router_jitter_noise"}) {
    if (const auto value = json.find(key); value && value->number() != 0)
      unsupported(*value, "set it to 0");
  }
  if (const auto value = json.find("output_router_logits"); value && value->boolean()) {
    unsupported(*value,
                "our auxiliary loss is defined otherwise, so set it to false and pass --aux-loss");
  }
  if (const auto value = json.find("quantization_config"))
    unsupported(*value, "use weights that are not quantised");
  if (const auto value = json.find("auto_map"))
    unsupported(*value, "use a model without code of its own");
}

// Version 5 of `transformers` keeps the base with the scaling, and under another name.
void read_rope(const JsonValue& json, TransformerConfig& config) {
  const auto rope = first_of(json, {"rope_scaling", "rope_parameters"});
  for (const auto& holder : {std::optional(json), json.find("rope_parameters"), rope}) {
    if (!holder) continue;
    if (const auto base = holder->find("rope_theta")) config.rope_base = positive(*base);
    const auto part = holder->find("partial_rotary_factor");
    if (part && part->number() != 1) unsupported(*part, "use a model that rotates whole heads");
  }
  const auto type = rope ? first_of(*rope, {"rope_type", "type"}) : std::nullopt;
  if (!type || word(*type) == "default") return;
  if (word(*type) != "llama3") unsupported(*type, "use a model with 'default' or 'llama3'");
  config.rope_scaling = {positive(rope->at("factor")), positive(rope->at("low_freq_factor")),
                         positive(rope->at("high_freq_factor")),
                         rope->at("original_max_position_embeddings").integer(1, INT32_MAX)};
  if (config.rope_scaling.high_turns <= config.rope_scaling.low_turns)
    unsupported(rope->at("high_freq_factor"), "it must be above low_freq_factor");
}

void read_heads(const JsonValue& json, bool is_mixtral, TransformerConfig& config) {
  const JsonValue heads = json.at("num_attention_heads");
  config.heads = heads.integer(1, kMostHeads);
  const auto shared =
      is_mixtral ? json.at("num_key_value_heads") : json.find("num_key_value_heads");
  config.key_value_heads = shared ? shared->integer(1, config.heads) : config.heads;
  if (config.heads % config.key_value_heads != 0)
    unsupported(*shared, "it must divide num_attention_heads");
  const auto size = json.find("head_dim");
  if (!size && config.hidden % config.heads != 0)
    unsupported(heads, "it must divide hidden_size, or give head_dim");
  config.head_size = size ? size->integer(1, kWidest / config.heads) : config.hidden / config.heads;
  if (config.head_size % 2 != 0)
    unsupported(size.value_or(heads), "RoPE needs heads of an even size");
}

Activation read_activation(const JsonValue& json) {
  const auto name = json.find("hidden_act");
  if (!name || word(*name) == "silu" || word(*name) == "swish") return Activation::silu;
  if (word(*name) == "gelu_pytorch_tanh" || word(*name) == "gelu_new") return Activation::gelu;
  unsupported(*name, "use a model with 'silu' or 'gelu_pytorch_tanh'");
}

const char* architecture(bool is_mixtral) {
  return is_mixtral ? "MixtralForCausalLM" : "LlamaForCausalLM";
}

void require_mixtral(const moe::MoeConfig& config) {
  const auto require = [](bool holds, std::string_view options) {
    if (!holds) refuse("experts can be saved only as a Mixtral, which has {}", options);
  };
  require(config.shared_experts == 0, "--shared-experts 0");
  require(config.dense_layers == 0, "--dense-layers 0");
  require(config.scoring == moe::Scoring::softmax, "--scoring softmax");
  require(!config.limits_groups(), "--groups 1");
  require(config.normalise, "--normalise on");
  require(config.scale == 1, "--route-scale 1");
  require(config.bias_rate == 0, "--bias-rate 0");
}

}  // namespace

Description read_shape(const fs::path& path) {
  Description model{.source = file_at(path)};
  JsonValue json = parse(model.source);
  if (const auto language_model = json.find("text_config")) json = *language_model;

  const auto experts = first_of(json, {"n_routed_experts", "num_local_experts", "num_experts"});
  if (!experts) {
    refuse(
        "{} has no n_routed_experts, num_local_experts or num_experts; name the config.json of a "
        "mixture of experts",
        json.place());
  }
  model.transformer.hidden = json.at("hidden_size").integer(1, kWidest);
  model.moe.experts = static_cast<int>(experts->integer(1, moe::kMostExperts));
  read_router(json, model.moe);
  return model;
}

// What is left out has the default of `transformers`.
Description read_model(const fs::path& path) {
  Description model{.source = file_at(path)};
  const JsonValue json = parse(model.source);
  const JsonValue type = json.at("model_type");
  const bool is_mixtral = word(type) == "mixtral";
  if (!is_mixtral && word(type) != "llama") unsupported(type, "train a 'llama' or a 'mixtral'");
  if (const auto classes = json.find("architectures")) {
    for (const JsonValue& each : classes->items()) {
      if (word(each) != lower(architecture(is_mixtral)))
        unsupported(each, fmt::format("train a {}", architecture(is_mixtral)));
    }
  }
  refuse_other_arithmetic(json);

  const auto tied = json.find("tie_word_embeddings");
  TransformerConfig& config =
      model.transformer = {.vocabulary = json.at("vocab_size").integer(1, 16 * kWidest),
                           .hidden = json.at("hidden_size").integer(1, kWidest),
                           .layers = json.at("num_hidden_layers").integer(1, 4096),
                           .feed_forward = json.at("intermediate_size").integer(1, kWidest),
                           .activation = read_activation(json),
                           .ties_embeddings = tied && tied->boolean(),
                           .norm_epsilon = is_mixtral ? 1e-5F : 1e-6F,
                           .rope_base = is_mixtral ? 1e6 : 1e4};
  if (const auto epsilon = json.find("rms_norm_eps"))
    config.norm_epsilon = static_cast<float>(positive(*epsilon));
  read_heads(json, is_mixtral, config);
  read_rope(json, config);
  if (!is_mixtral) return model;

  model.sliding_window = integer_or(json, "sliding_window", 1, INT32_MAX, 0);
  model.moe.experts = static_cast<int>(json.at("num_local_experts").integer(1, 1024));
  model.moe.top_k = read_top_k(json, model.moe.experts);
  model.moe.expert_width = config.feed_forward;
  if (config.hidden * config.feed_forward * model.moe.experts >
      kMostParameters / (3 * config.layers))
    refuse("{} describes more than {} parameters; check its sizes", json.place(), kMostParameters);
  return model;
}

// With the older names for RoPE, which every version reads.
std::string config_text(const Description& model) {
  const TransformerConfig& config = model.transformer;
  const bool is_mixtral = model.has_experts();
  if (is_mixtral) require_mixtral(model.moe);
  const auto& [factor, low_turns, high_turns, length] = config.rope_scaling;
  std::string patch = R"({"dtype": "float32", "torch_dtype": "float32", "rope_parameters": null)";
  const auto set = [&](const char* key, auto value) {
    patch += fmt::format(R"(, "{}": {})", key, value);
  };
  const auto real = [](auto value) { return fmt::format("{:.17e}", value); };
  set("model_type", is_mixtral ? R"("mixtral")" : R"("llama")");
  set("architectures", fmt::format(R"(["{}"])", architecture(is_mixtral)));
  set("vocab_size", config.vocabulary);
  set("hidden_size", config.hidden);
  set("num_hidden_layers", config.layers);
  set("num_attention_heads", config.heads);
  set("num_key_value_heads", config.shared_heads());
  set("head_dim", config.head_width());
  set("intermediate_size", is_mixtral ? model.moe.expert_width : config.feed_forward);
  set("hidden_act", config.activation == Activation::silu ? R"("silu")" : R"("gelu_pytorch_tanh")");
  set("tie_word_embeddings", config.ties_embeddings);
  set("rms_norm_eps", config.norm_epsilon);
  set("rope_theta", real(config.rope_base));
  set("rope_scaling",
      factor == 1
          ? "null"
          : fmt::format(R"({{"rope_type": "llama3", "factor": {}, "low_freq_factor": {}, )"
                        R"("high_freq_factor": {}, "original_max_position_embeddings": {}}})",
                        real(factor), real(low_turns), real(high_turns), length));
  if (is_mixtral) set("num_local_experts", model.moe.experts);
  if (is_mixtral) set("num_experts_per_tok", model.moe.top_k);
  return (model.source.empty() ? JsonValue::parse("{}", "") : parse(model.source))
             .patched(patch + "}") +
         "\n";
}

}  // namespace synclab::hugging_face
