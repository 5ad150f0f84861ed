#include "experiments/hugging_face/config.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <functional>
#include <numeric>

#include "core/error.h"
#include "core/text.h"
#include "io/text_file.h"

namespace synclab::hugging_face {
namespace {

namespace fs = std::filesystem;

constexpr int kMostHeads = 4096;
constexpr double kMostParameters = 0x1p55;  // which a dense model within the limits never has

std::string word(const JsonValue& value) { return keyword(value.text()); }

// Keys that are "" are passed over.
std::optional<JsonValue> first_of(const JsonValue& object,
                                  std::initializer_list<const char*> keys) {
  for (const char* key : keys) {
    if (auto value = object.find(key); value && *key != 0) return value;
  }
  return std::nullopt;
}

int integer_or(const JsonValue& object, const char* key, int least, int most, int fallback) {
  const auto value = first_of(object, {key});
  return value ? static_cast<int>(value->integer(least, most)) : fallback;
}

bool is_on(const JsonValue& object, const char* key) {
  const auto value = first_of(object, {key});
  return value && value->boolean();
}

[[noreturn]] void unsupported(const JsonValue& value, std::string_view advice) {
  refuse("{}: {} is not supported; {}", value.place(), in_quotes(value.text()), advice);
}

double positive(const JsonValue& value) {
  if (!(value.number() > 1e-30 && value.number() < 1e30)) unsupported(value, "it must be above 0");
  return value.number();
}

// By its type; or by its class, as Kimi K2 is a DeepSeek-V3. Another class has another head.
const Family& find_family(const JsonValue& given) {
  const JsonValue json = given.in_lower_case();
  const auto type = json.find("model_type");
  const auto listed = (given.find("architectures") ? given : json).find("architectures");
  const std::vector<JsonValue> classes = listed ? listed->items() : std::vector<JsonValue>();
  const auto all = families();
  const std::string name = type ? word(*type) : "";
  auto family = std::ranges::find_if(
      all, [&](auto& one) { return name == one.type || name == one.text_type; });
  if (family == all.end() && !classes.empty())
    family = std::ranges::find_if(
        all, [&](auto& one) { return word(classes[0]) == lower(one.model_class); });
  if (family == all.end()) {
    std::vector<std::string> known;
    for (const Family& one : all) known.emplace_back(one.type);
    unsupported(type ? *type : json.at("model_type"),
                fmt::format("choose {}, or describe it by a table of layers", either(known)));
  }
  for (const JsonValue& each : classes) {
    if (word(each) != lower(family->model_class))
      unsupported(each, fmt::format("train a {}", family->model_class));
  }
  return *family;
}

// ---- The shape

void read_heads(const JsonValue& json, const Family& family, TransformerConfig& config) {
  const JsonValue heads = json.at(family.keys.heads);
  config.heads = heads.integer(1, kMostHeads);
  const int64_t widest = kWidest / config.heads;
  if (family.is_deepseek) {
    config.head_size = json.at("qk_nope_head_dim").integer(1, widest);
    config.latent = {.query_rank = integer_or(json, "q_lora_rank", 0, kWidest, 0),
                     .key_value_rank = json.at("kv_lora_rank").integer(1, kWidest),
                     .rotary_size = json.at("qk_rope_head_dim").integer(0, widest),
                     .value_size = json.at("v_head_dim").integer(1, widest)};
    return;
  }
  const auto shared = json.find("num_key_value_heads");
  config.key_value_heads = shared ? shared->integer(1, config.heads) : config.heads;
  if (config.heads % config.key_value_heads != 0)
    unsupported(*shared, fmt::format("it must divide {}", family.keys.heads));
  const auto size = json.find("head_dim");
  if (!size && config.hidden % config.heads != 0)
    unsupported(heads, fmt::format("it must divide {}, or give head_dim", family.keys.hidden));
  config.head_size = size ? size->integer(1, widest) : config.hidden / config.heads;
  if (config.head_size % 2 != 0 && config.positions == 0)
    unsupported(size.value_or(heads), "RoPE needs heads of an even size");
}

TransformerConfig read_transformer(const JsonValue& json, const Family& family) {
  if (is_on(json, "add_cross_attention"))
    unsupported(json.at("add_cross_attention"), "use a model that is only a decoder");
  const Keys& keys = family.keys;
  const auto hidden = static_cast<int>(json.at(keys.hidden).integer(1, kWidest));
  TransformerConfig config{
      .vocabulary = json.at("vocab_size").integer(1, int64_t{16} * kWidest),
      .hidden = hidden,
      .layers = json.at(keys.layers).integer(1, 4096),
      .feed_forward = family.architecture.is_gated
                          ? json.at(keys.feed_forward).integer(1, kWidest)
                          : integer_or(json, keys.feed_forward, 1, kWidest, 4 * hidden),
      .activation = Activation::silu,
      .ties_embeddings = is_on(json, "tie_word_embeddings"),
      .norm_epsilon = 1e-6F,
      .architecture = family.architecture,
      .positions = *keys.positions == 0 ? 0 : json.at(keys.positions).integer(1, kWidest)};
  Architecture& architecture = config.architecture;
  if (is_on(json, keys.attention_bias))
    architecture.qkv_bias = architecture.attention_output_bias = true;
  if (is_on(json, keys.feed_forward_bias)) architecture.feed_forward_bias = true;
  if (is_on(json, keys.qk_norm)) architecture.qk_norm = QkNorm::each_head;
  read_heads(json, family, config);
  return config;
}

int read_dense_layers(const JsonValue& json, const Keys& keys, int layers) {
  if (const auto step = first_of(json, {keys.sparse_step}); step && step->number() != 1)
    unsupported(*step, "use a model in which all layers but the first few have experts");
  const auto dense = first_of(json, {keys.dense_layers});
  if (!dense || !dense->is_list()) return integer_or(json, keys.dense_layers, 0, layers - 1, 0);
  const std::vector<int32_t> listed = dense->integers(0, layers - 1);
  std::vector<int32_t> first(std::min<size_t>(listed.size(), layers - 1));
  std::iota(first.begin(), first.end(), 0);
  if (!std::ranges::is_permutation(listed, first))
    unsupported(*dense, "use a model in which all layers but the first few have experts");
  return static_cast<int>(first.size());
}

// Version 5 of `transformers` may save the number of experts under Mixtral's name.
moe::MoeConfig read_experts(const JsonValue& json, const Family& family,
                            const TransformerConfig& dense) {
  const Keys& keys = family.keys;
  const auto count = first_of(json, {keys.experts, "num_local_experts"});
  const auto experts = static_cast<int>((count ? *count : json.at(keys.experts)).integer(1, 1024));
  moe::MoeConfig config{
      .experts = experts,
      .top_k = static_cast<int>(
          json.at("num_experts_per_tok").integer(1, std::min(experts, moe::kMostChoices))),
      .expert_width = json.at(keys.expert_width).integer(1, kWidest),
      .shared_experts = integer_or(json, keys.shared_experts, 0, 64, 0),
      .dense_layers = read_dense_layers(json, keys, static_cast<int>(dense.layers)),
      .normalise = *keys.normalise == 0 || is_on(json, keys.normalise)};
  if (family.is_deepseek) read_router(json, config);
  const auto a_layer = static_cast<double>(3 * dense.hidden * config.expert_width *
                                           (experts + config.shared_experts));
  if (a_layer * static_cast<double>(dense.layers) > kMostParameters)
    refuse("{} describes more than {:g} parameters; check its sizes", json.place(),
           kMostParameters);
  return config;
}

// ---- The arithmetic

void refuse_other_arithmetic(const JsonValue& json, const Keys& keys) {
  for (const std::string key : {"attention_bias", "mlp_bias", "rope_interleaved"}) {
    if (key != keys.attention_bias && key != keys.feed_forward_bias && is_on(json, key.c_str()))
      unsupported(json.at(key), "use a model without it");
  }
  if (const auto value = first_of(json, {"clip_qkv", "dual_chunk_attention_config"}))
    unsupported(*value, "use a model without it");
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

Activation read_activation(const JsonValue& json) {
  const auto name = json.find("hidden_act");
  if (!name || word(*name) == "silu" || word(*name) == "swish") return Activation::silu;
  if (word(*name) == "gelu_pytorch_tanh" || word(*name) == "gelu_new") return Activation::gelu;
  unsupported(*name, "use a model with 'silu' or 'gelu_pytorch_tanh'");
}

void require_trained(const JsonValue& json, const Family& family) {
  const auto type = json.find("model_type");
  if (family.is_trained && (!type || word(*type) == family.type)) return;
  std::vector<std::string> trained;
  for (const Family& one : families()) {
    if (one.is_trained) trained.emplace_back(one.type);
  }
  refuse("{}, model_type: {} has only its costs here; train {}", json.place(),
         in_quotes(type ? type->text() : family.type), either(trained));
}

void read_arithmetic(const JsonValue& json, const Family& family, TransformerConfig& config) {
  refuse_other_arithmetic(json, family.keys);
  config.activation = read_activation(json);
  if (const auto epsilon = json.find("rms_norm_eps"))
    config.norm_epsilon = static_cast<float>(positive(*epsilon));
  read_rope(json, config);
}

void require_describable(const moe::MoeConfig& config, const Family& family) {
  const auto require = [&](bool holds, std::string_view options) {
    if (!holds) refuse("these experts would be saved as a {}, which has {}", family.type, options);
  };
  require(config.shared_experts == 0, "--shared-experts 0");
  require(config.dense_layers == 0 || *family.keys.dense_layers != 0, "--dense-layers 0");
  require(config.scoring == moe::Scoring::softmax, "--scoring softmax");
  require(!config.limits_groups(), "--groups 1");
  require(config.normalise || *family.keys.normalise != 0, "--normalise on");
  require(config.scale == 1, "--route-scale 1");
  require(config.bias_rate == 0, "--bias-rate 0");
}

}  // namespace

fs::path config_at(const fs::path& path) {
  std::error_code error;
  return fs::is_directory(path, error) ? path / "config.json" : path;
}

JsonValue parse_config(const fs::path& file) {
  return JsonValue::parse_object(TextFile(file, "model file", 16 << 20).text(),
                                 in_quotes(file.string()));
}

Description read_model(const fs::path& path, bool computes) {
  Description model{.source = config_at(path)};
  const JsonValue whole = parse_config(model.source);
  const auto language_model = whole.in_lower_case().find("text_config");
  const JsonValue given = language_model.value_or(whole);
  const Family& family = *(model.family = &find_family(given));
  const JsonValue json = JsonValue::parse(
      JsonValue::parse(family.defaults, "").patched(given.in_lower_case().text()), given.place());

  const auto for_arithmetic = [&](const std::function<void()>& check) {
    try {
      check();
    } catch (const Error& error) {
      if (computes) refuse("{}, or simulate it with --device modelled", error.what());
      model.is_supported = false;
    }
  };
  for_arithmetic([&] {
    if (language_model) {
      model.notes.emplace_back("of this model, only the language model in text_config is counted");
      refuse("{} is only a part of the model; train a model of text alone", given.place());
    }
    require_trained(json, family);
  });
  model.transformer = read_transformer(json, family);
  // The head belongs to the whole model, whose key decides. A LLaVA is tied if either says so.
  if (const JsonValue outer = whole.in_lower_case();
      language_model && outer.find("tie_word_embeddings")) {
    const auto type = outer.find("model_type");
    const bool is_llava = type && word(*type).starts_with("llava");
    bool& ties = model.transformer.ties_embeddings;
    ties = is_on(outer, "tie_word_embeddings") || (ties && is_llava);
  }
  if (family.has_experts()) model.moe = read_experts(json, family, model.transformer);
  if (*family.keys.window_switch == 0 || is_on(json, family.keys.window_switch))
    model.sliding_window = integer_or(json, family.keys.window, 0, INT32_MAX, 0);
  for_arithmetic([&] { read_arithmetic(json, family, model.transformer); });
  return model;
}

const Family& family_of(const Description& model) {
  if (model.family != nullptr) return *model.family;
  return *std::ranges::find_if(families(), [&](const Family& family) {
    return family.has_experts() == model.has_experts() &&
           family.architecture.qk_norm == model.transformer.architecture.qk_norm;
  });
}

// With the older names for RoPE, which every version reads.
std::string config_text(const Description& model) {
  const TransformerConfig& config = model.transformer;
  const Family& family = family_of(model);
  const Keys& keys = family.keys;
  const JsonValue source =
      model.source.empty() ? JsonValue::parse("{}", "") : parse_config(model.source);
  const auto& [factor, low_turns, high_turns, length] = config.rope_scaling;
  std::string patch = R"({"dtype": "float32", "torch_dtype": "float32", "rope_parameters": null)";
  const auto set = [&](const char* key, auto value) {
    if (*key != 0) patch += fmt::format(R"(, "{}": {})", key, value);
  };
  const auto real = [](auto value) { return fmt::format("{:.17e}", value); };
  set("model_type", fmt::format(R"("{}")", family.type));
  set("architectures", fmt::format(R"(["{}"])", family.model_class));
  set("vocab_size", config.vocabulary);
  set(keys.hidden, config.hidden);
  set(keys.layers, config.layers);
  set("layer_types", "null");  // which follow from other keys, for any number of layers
  set(keys.heads, config.heads);
  set("num_key_value_heads", config.shared_heads());
  set("head_dim", config.head_width());
  set(keys.feed_forward, config.feed_forward);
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
  if (model.has_experts()) {
    require_describable(model.moe, family);
    std::vector<int> dense(model.moe.dense_layers);
    std::iota(dense.begin(), dense.end(), 0);
    if (source.find("num_local_experts")) set("num_local_experts", model.moe.experts);
    set(keys.experts, model.moe.experts);
    set("num_experts_per_tok", model.moe.top_k);
    set(keys.expert_width, model.moe.expert_width);
    set(keys.dense_layers, fmt::format("{}", dense));
    set(keys.normalise, model.moe.normalise);
  }
  return source.patched(patch + "}") + "\n";
}

}  // namespace synclab::hugging_face
