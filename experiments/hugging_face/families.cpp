#include "experiments/hugging_face/families.h"

#include <array>

namespace synclab::hugging_face {
namespace {

constexpr Keys deepseek_keys(const char* feed_forward_bias) {
  return {.attention_bias = "attention_bias",
          .feed_forward_bias = feed_forward_bias,
          .experts = "n_routed_experts",
          .shared_experts = "n_shared_experts",
          .dense_layers = "first_k_dense_replace",
          .sparse_step = "moe_layer_freq"};
}

constexpr Keys kGemmaKeys{.attention_bias = "attention_bias", .window = "sliding_window"};

constexpr auto kFamilies = std::to_array<Family>({
    {.type = "llama",
     .model_class = "LlamaForCausalLM",
     .is_trained = true,
     .keys = {.attention_bias = "attention_bias", .feed_forward_bias = "mlp_bias"}},

    {.type = "mistral",
     .model_class = "MistralForCausalLM",
     .is_trained = true,
     .keys = {.window = "sliding_window"},
     .defaults = R"({"num_key_value_heads": 8, "sliding_window": 4096})"},

    {.type = "mixtral",
     .model_class = "MixtralForCausalLM",
     .is_trained = true,
     .keys = {.window = "sliding_window",
              .experts = "num_local_experts",
              .expert_width = "intermediate_size"},
     .expert_names = {"block_sparse_moe", "w1", "w3", "w2"},
     .defaults = R"({"num_key_value_heads": 8, "rms_norm_eps": 1e-5, "rope_theta": 1e6})"},

    {.type = "qwen2",
     .model_class = "Qwen2ForCausalLM",
     .is_trained = true,
     .architecture = {.qkv_bias = true},
     .keys = {.window = "sliding_window", .window_switch = "use_sliding_window"},
     .defaults = R"({"num_key_value_heads": 32, "sliding_window": 4096})"},

    {.type = "qwen3",
     .model_class = "Qwen3ForCausalLM",
     .text_type = "qwen3_vl_text",
     .is_trained = true,
     .architecture = {.qk_norm = QkNorm::each_head},
     .keys = {.attention_bias = "attention_bias",
              .window = "sliding_window",
              .window_switch = "use_sliding_window"},
     .defaults = R"({"num_key_value_heads": 32, "head_dim": 128, "sliding_window": 4096})"},

    {.type = "qwen3_moe",
     .model_class = "Qwen3MoeForCausalLM",
     .text_type = "qwen3_vl_moe_text",
     .is_trained = true,
     .architecture = {.qk_norm = QkNorm::each_head},
     .keys = {.attention_bias = "attention_bias",
              .window = "sliding_window",
              .window_switch = "use_sliding_window",
              .experts = "num_experts",
              .dense_layers = "mlp_only_layers",
              .sparse_step = "decoder_sparse_step",
              .normalise = "norm_topk_prob"},
     .defaults = R"({"num_key_value_heads": 4, "sliding_window": 4096})"},

    {.type = "olmoe",
     .model_class = "OlmoeForCausalLM",
     .is_trained = true,
     .architecture = {.qk_norm = QkNorm::all_heads},
     .keys = {.attention_bias = "attention_bias",
              .experts = "num_experts",
              .expert_width = "intermediate_size",
              .normalise = "norm_topk_prob"},
     .defaults = R"({"rms_norm_eps": 1e-5})"},

    {.type = "deepseek_v2",
     .model_class = "DeepseekV2ForCausalLM",
     .is_deepseek = true,
     .keys = deepseek_keys("mlp_bias"),
     .defaults = R"({"q_lora_rank": 1536, "n_shared_experts": 2, "topk_method": "greedy",
                     "scoring_func": "softmax", "norm_topk_prob": false})"},

    {.type = "deepseek_v3",
     .model_class = "DeepseekV3ForCausalLM",
     .is_deepseek = true,
     .keys = deepseek_keys(""),
     .defaults = R"({"q_lora_rank": 1536, "first_k_dense_replace": 3, "n_shared_experts": 1,
                     "n_group": 8, "topk_group": 4, "scoring_func": "sigmoid"})"},

    {.type = "gemma",
     .model_class = "GemmaForCausalLM",
     .keys = {.attention_bias = "attention_bias"},
     .defaults = R"({"tie_word_embeddings": true, "num_key_value_heads": 16, "head_dim": 256})"},

    {.type = "gemma2",
     .model_class = "Gemma2ForCausalLM",
     .architecture = {.norms = 4},
     .keys = kGemmaKeys,
     .defaults = R"({"tie_word_embeddings": true, "num_key_value_heads": 4, "head_dim": 256,
                     "sliding_window": 4096})"},

    {.type = "gemma3_text",
     .model_class = "Gemma3ForCausalLM",
     .architecture = {.qk_norm = QkNorm::each_head, .norms = 4},
     .keys = kGemmaKeys,
     .defaults = R"({"tie_word_embeddings": true, "vocab_size": 262208, "num_attention_heads": 8,
                     "num_key_value_heads": 4, "head_dim": 256, "sliding_window": 4096})"},

    {.type = "phi",
     .model_class = "PhiForCausalLM",
     .architecture = {.qkv_bias = true,
                      .attention_output_bias = true,
                      .feed_forward_bias = true,
                      .logits_bias = true,
                      .is_gated = false,
                      .layer_norm = true,
                      .norms = 1},
     .keys = {.qk_norm = "qk_layernorm"}},

    {.type = "phi3", .model_class = "Phi3ForCausalLM", .keys = {.window = "sliding_window"}},

    {.type = "gpt2",
     .model_class = "GPT2LMHeadModel",
     .architecture = {.qkv_bias = true,
                      .attention_output_bias = true,
                      .feed_forward_bias = true,
                      .is_gated = false,
                      .layer_norm = true},
     .keys = {"n_embd", "n_layer", "n_head", "n_inner", "n_positions"},
     .defaults = R"({"tie_word_embeddings": true, "vocab_size": 50257, "n_positions": 1024})"},
});

}  // namespace

std::span<const Family> families() { return kFamilies; }

}  // namespace synclab::hugging_face
