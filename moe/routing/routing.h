// Routings that stand in for a learned router. A token's experts depend on its number in the whole
// batch, and so not on how ranks share the batch.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/interface.h"
#include "core/random.h"
#include "moe/config.h"
#include "moe/routing/loads.h"

namespace synclab::moe {

class Routing : public Interface {
 public:
  // A file holds a *pattern* for each of its layers, and a trace for each step too. These are
  // their layers' numbers.
  virtual std::vector<int> layers() const { return {0}; }
  virtual int64_t patterns_a_step() const { return std::ssize(layers()); }

  // How many tokens a rank had, where that was recorded.
  virtual std::optional<int64_t> tokens(int /*pattern*/, int /*rank*/) const { return {}; }

  // Writes the choices of the tokens from `first_token` on.
  virtual void choose(int pattern, const Random& random, int64_t first_token,
                      std::span<int32_t> experts) const = 0;
};

// Each expert gets its share of the routes on average, as far as once a token allows.
std::unique_ptr<Routing> make_drawn_routing(const MoeConfig& config,
                                            const std::vector<LayerLoads>& loads);

// Expert e's share is in proportion to (e + 1)^-exponent, so 0 is uniform.
std::unique_ptr<Routing> make_zipf_routing(const MoeConfig& config, double exponent);

// Tokens take the experts in turn.
std::unique_ptr<Routing> make_balanced_routing(const MoeConfig& config);

// Megatron's router trace: JSON Lines, in one file or in a folder of them.
class Trace final : public Routing {
 public:
  // With `experts` at 0 there are as many as the trace names.
  Trace(const std::filesystem::path& path, int experts) : Trace(path, experts, 1) {}

  // Of a job with this many pipeline stages.
  Trace(const std::filesystem::path& path, int experts, int stages);

  // Whether a file or folder is meant as a trace and not as loads.
  static bool is_at(const std::filesystem::path& path);

  int experts() const { return experts_; }
  int top_k() const { return top_k_; }

  std::vector<int> layers() const override;
  int64_t patterns_a_step() const override { return patterns_a_step_; }
  std::optional<int64_t> tokens(int pattern, int rank) const override;
  void choose(int pattern, const Random& random, int64_t first_token,
              std::span<int32_t> experts) const override;

 private:
  class Reader;

  struct Pattern {
    int layer = 0;
    std::vector<int64_t> tokens;   // by rank
    std::vector<int32_t> experts;  // rank after rank
  };

  int experts_ = 0;
  int top_k_ = 0;
  int64_t patterns_a_step_ = 0;
  std::vector<Pattern> patterns_;
};

}  // namespace synclab::moe
