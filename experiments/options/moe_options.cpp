#include "experiments/options/moe_options.h"

#include <algorithm>
#include <filesystem>
#include <numeric>

#include "core/text.h"
#include "core/units.h"
#include "experiments/cli/option_table.h"
#include "experiments/options/parallel_options.h"
#include "experiments/options/sync_options.h"

namespace synclab {
namespace {

using moe::MoeConfig;

int read_count(Options& options, const std::string& name, int64_t fallback, int64_t least,
               int64_t most) {
  options.default_to(name, std::to_string(fallback));
  return static_cast<int>(options.integer(name, least, most));
}

double read_number(Options& options, const std::string& name, double fallback) {
  options.default_to(name, to_text(fallback));
  return options.number(name);
}

// --routing, as far as it can be read before the shape is known.
struct RoutingSource {
  enum class Kind { learned, balanced, zipf, loads, trace };

  Kind kind = Kind::learned;
  double exponent = 0;
  std::string path;
  std::vector<moe::LayerLoads> loads;
  std::shared_ptr<moe::Trace> trace;
};

// With `experts` at 0, a file may name any.
RoutingSource parse_routing(std::string_view text, int experts, int stages, bool can_learn) {
  using enum RoutingSource::Kind;
  const std::string name = keyword(text);
  if (name == "learned") {
    if (!can_learn)
      refuse("only training with arithmetic has a router; use uniform, or train with --device cpu");
    return {};
  }
  if (name == "uniform") return {zipf};
  if (name == "balanced") return {balanced};
  if (name.starts_with("zipf:")) return {zipf, parse_number(name.substr(5))};
  const std::string path(text);
  if (std::error_code error; !std::filesystem::exists(path, error)) {
    refuse("expected {}uniform, balanced, zipf:S or a file that exists, not {}",
           can_learn ? "learned, " : "", in_quotes(text));
  }
  if (moe::Trace::is_at(path))
    return {trace, 0, path, {}, std::make_shared<moe::Trace>(path, experts, stages)};
  return {loads, 0, path, moe::read_loads(path, experts)};
}

std::shared_ptr<const moe::Routing> make_routing(const RoutingSource& source,
                                                 const MoeConfig& config) {
  using enum RoutingSource::Kind;
  if (source.kind == balanced) return moe::make_balanced_routing(config);
  if (source.kind == zipf) return moe::make_zipf_routing(config, source.exponent);
  if (source.kind == trace && source.trace->top_k() != config.top_k) {
    refuse("--routing: the trace {} has topk {}, but this run has {}; pass --top-k {}",
           in_quotes(source.path), source.trace->top_k(), config.top_k, source.trace->top_k());
  }
  if (source.kind != loads) return source.trace;
  for (const auto& [layer, by_expert] : source.loads) {
    const auto used = std::ranges::count_if(by_expert, [](double load) { return load > 0; });
    if (used >= config.top_k) continue;
    refuse(
        "--routing: layer {} of {} has loads for {} experts, but a token takes {}; lower --top-k",
        layer, in_quotes(source.path), used, config.top_k);
  }
  return moe::make_drawn_routing(config, source.loads);
}

void read_top_k(Options& options, MoeConfig& config) {
  options.default_to("top-k", std::to_string(config.top_k));
  config.top_k = options.read("top-k", [&](std::string_view text) {
    const auto top_k = static_cast<int>(parse_integer(text, 1, moe::kMostExperts));
    if (top_k > config.experts) {
      refuse("a token cannot choose {} of {} experts; lower it, or raise --experts", top_k,
             config.experts);
    }
    return static_cast<int>(parse_integer(text, 1, moe::kMostChoices));
  });
  options.resolve("top-k", int64_t{config.top_k});
}

void read_groups(Options& options, MoeConfig& config) {
  const bool limits = config.limits_groups();
  config.groups = read_count(options, "groups", config.groups, 1, moe::kMostExperts);
  config.top_groups = read_count(
      options, "top-groups", limits ? std::min(config.top_groups, config.groups) : config.groups, 1,
      config.groups);
  if (config.experts % config.groups != 0) {
    refuse("--groups: {} experts do not divide into {} groups; change it or --experts",
           config.experts, config.groups);
  }
  if (const int open = config.experts / config.groups * config.top_groups; config.top_k > open) {
    refuse(
        "--top-k: a token cannot choose {} of the {} experts in its groups; lower it, or raise "
        "--top-groups",
        config.top_k, open);
  }
}

void read_layer_options(Options& options, MoeConfig& config, int64_t layers) {
  config.expert_width = read_count(options, "expert-width", config.expert_width, 1, 1 << 20);
  config.shared_experts = read_count(options, "shared-experts", config.shared_experts, 0, 64);
  config.dense_layers = read_count(
      options, "dense-layers", std::min<int64_t>(config.dense_layers, layers - 1), 0, layers - 1);
  options.default_to("scoring", config.scoring == moe::Scoring::softmax ? "softmax" : "sigmoid");
  config.scoring =
      options.choice("scoring") == "softmax" ? moe::Scoring::softmax : moe::Scoring::sigmoid;
  // A single weight that is normalised is always the same, and the router would not learn from it.
  options.default_to("normalise", config.normalise && config.top_k > 1 ? "on" : "off");
  config.normalise = options.flag("normalise");
  config.scale = read_number(options, "route-scale", config.scale);
  config.aux_loss = read_number(options, "aux-loss", config.aux_loss);
  config.z_loss = read_number(options, "z-loss", config.z_loss);
}

int read_expert_parallel(Options& options, int workers, int experts, bool in_step) {
  int widest = in_step ? std::min(workers, experts) : 1;
  while (workers % widest != 0) --widest;
  const int ep_size = read_count(options, "expert-parallel", widest, 1, 1 << 20);
  if (workers % ep_size != 0) {
    refuse(
        "--expert-parallel: {} workers do not divide into groups of {}; choose a divisor, such as "
        "{}",
        workers, ep_size, widest);
  }
  return ep_size;
}

}  // namespace

const moe::MoePreset* find_moe_preset(std::string_view name) {
  const auto presets = moe::moe_presets();
  const auto found = std::ranges::find(presets, keyword(name), &moe::MoePreset::name);
  return found == presets.end() ? nullptr : &*found;
}

MoeOptions read_moe_options(Options& options, const moe::MoePreset& preset, bool shape_is_a_guess) {
  MoeConfig config = preset.moe;
  MoeOptions read;
  read.exchanges = options.read("exchange", [](std::string_view list) {
    return choose_named(list, standard_exchanges(), "exchange");
  });
  options.resolve("exchange", join(names_of<ExchangeKind>(read.exchanges), ","));

  const bool trains = options.command() == "train" && preset.transformer.has_arithmetic();
  const bool has_logits = trains && to_text(options.resolved().at("device")) != "modelled";
  config.experts = read_count(options, "experts", config.experts, 1, moe::kMostExperts);
  const bool counts_experts = shape_is_a_guess && !options.given("experts");
  options.default_to("routing", has_logits ? "learned" : "uniform");
  const auto stages = static_cast<int>(options.integer("routing-stages", 1, 1 << 16));
  const RoutingSource source = options.read("routing", [&](std::string_view text) {
    return parse_routing(text, counts_experts ? 0 : config.experts, stages, has_logits);
  });
  if (stages > 1 && !source.trace) refuse("--routing-stages is for a Megatron trace in --routing");
  if (counts_experts && !source.path.empty()) {
    config.experts =
        source.trace ? source.trace->experts() : static_cast<int>(source.loads[0].by_expert.size());
    options.resolve("experts", int64_t{config.experts});
  }
  if (shape_is_a_guess)
    config.top_k = source.trace ? source.trace->top_k() : std::min(config.top_k, config.experts);
  read_top_k(options, config);
  read_groups(options, config);

  config.capacity_factor = options.number("capacity-factor");
  config.drop =
      options.choice("drop") == "weight" ? moe::Drop::lowest_weights : moe::Drop::last_tokens;
  read.config = config;
  read.routing = make_routing(source, config);
  read.traces_routes = options.flag("trace-routes");
  return read;
}

std::vector<moe::Placement> read_expert_placements(Options& options, std::span<const int> layers,
                                                   int experts, int ep_size) {
  const std::string path = options.text("expert-placement");
  if (path.empty()) return {layers.size(), moe::Placement(experts, ep_size)};
  return moe::read_placements(path, layers, experts, ep_size);
}

MoeTraining read_moe_training(Options& options, const moe::MoePreset& preset,
                              const DeviceMesh& mesh, bool in_step) {
  MoeOptions read = read_moe_options(options, preset);
  if (read.exchanges.size() != 1) {
    refuse("--exchange: train takes one; run it once for each, and compare with `synclab show`");
  }
  MoeConfig& config = read.config;
  read_layer_options(options, config, preset.transformer.layers);
  const bool has_one_model = in_step && mesh.islands == 0;
  config.bias_rate = read_number(options, "bias-rate", has_one_model ? config.bias_rate : 0);
  if (mesh.islands > 0 && config.bias_rate > 0)
    refuse(
        "--bias-rate sums the experts' loads over all workers every step, which islands are there "
        "to avoid; use --aux-loss");
  const int ep_size =
      read_expert_parallel(options, mesh.replicas_in_step(), config.experts, in_step);
  if (!in_step && (ep_size > 1 || config.bias_rate > 0)) {
    refuse_out_of_step(ep_size > 1 ? "expert-parallel" : "bias-rate");
  }

  TransformerConfig transformer = preset.transformer;
  cut_transformer(options, mesh, transformer, config.expert_width);
  std::vector<int> layers(preset.transformer.layers - config.dense_layers);
  std::iota(layers.begin(), layers.end(), config.dense_layers);
  return {read.exchanges[0],
          {.config = config,
           .transformer = transformer,
           .workers = mesh.by_dp_rank(),
           .placements = read_expert_placements(options, layers, config.experts, ep_size),
           .forced = read.routing,
           .traces_routes = read.traces_routes,
           .exchange = std::string(read.exchanges[0].name),
           .parts = static_cast<int>(options.integer("exchange-parts", 1, 16)),
           .dispatches_in_fp8 = options.choice("dispatch-wire") == "fp8"}};
}

void refuse_moe_options(const Options& options) {
  for (const OptionSpec& option : option_table()) {
    if (option.group != OptionGroup::experts || !options.given(std::string(option.name))) continue;
    refuse("--{} needs a model with experts, such as --model tiny-moe", option.name);
  }
}

}  // namespace synclab
