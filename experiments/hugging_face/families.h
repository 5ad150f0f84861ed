// The families of models whose config.json we can read, each as a description.
#pragma once

#include <span>

#include "model/transformer_config.h"

namespace synclab::hugging_face {

// The keys that give a family's shape. It has nothing of those that are "".
struct Keys {
  const char* hidden = "hidden_size";
  const char* layers = "num_hidden_layers";
  const char* heads = "num_attention_heads";
  const char* feed_forward = "intermediate_size";  // four times the width if it is null
  const char* positions = "";

  // Switches that add to its architecture.
  const char* attention_bias = "";
  const char* feed_forward_bias = "";
  const char* qk_norm = "";

  const char* window = "";
  const char* window_switch = "";  // without one, any window is in use

  const char* experts = "";
  const char* expert_width = "moe_intermediate_size";
  const char* shared_experts = "";
  const char* dense_layers = "";  // a number of first layers, or a list of them
  const char* sparse_step = "";   // every so many layers have experts
  const char* normalise = "";     // without one, a token's weights always add up to 1
};

// Where a layer's experts lie among the weights.
struct ExpertNames {
  const char* block = "mlp";
  const char* gate = "gate_proj";
  const char* up = "up_proj";
  const char* down = "down_proj";
};

struct Family {
  const char* type;              // model_type
  const char* model_class;       // in `architectures`
  const char* text_type = type;  // of the same model, as the text part of one that also sees
  bool is_trained = false;       // we compute it as `transformers` does; others are only simulated
  Architecture architecture;
  bool is_deepseek = false;  // with latent attention, and a router that can take groups
  Keys keys;
  ExpertNames expert_names;

  // What `transformers` takes for keys that a file leaves out, where that is not what a Llama has.
  const char* defaults = "{}";

  bool has_experts() const { return *keys.experts != 0; }
};

std::span<const Family> families();

}  // namespace synclab::hugging_face
