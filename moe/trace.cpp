// Reads Megatron's router trace. A line holds one rank's choices in one layer and step.
//
// Lines are matched by numbers, never by free text. Megatron's `stage` is the same in all of them,
// and its `block` only sets apart the layers of multi-token prediction, which count from 0 again.
#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "core/error.h"
#include "core/json.h"
#include "core/text.h"
#include "core/text_file.h"
#include "moe/route.h"
#include "moe/routing.h"

namespace synclab::moe {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kLargestBytes = int64_t{1} << 32;

std::vector<fs::path> files_at(const fs::path& path) {
  std::error_code error;
  if (!fs::is_directory(path, error)) return {path};
  std::vector<fs::path> files;
  for (const auto& entry : fs::directory_iterator(path, error)) {
    const std::string name = lower(entry.path().filename().string());
    if (name.ends_with(".jsonl") && !name.starts_with('.')) files.push_back(entry.path());
  }
  if (files.empty())
    refuse("the folder {} has no .jsonl file of a trace", in_quotes(path.string()));
  std::ranges::sort(files);
  return files;
}

}  // namespace

class Trace::Reader {
 public:
  explicit Reader(Trace& trace)
      : trace_(trace), limit_(trace.experts_ > 0 ? trace.experts_ : kMostExperts) {}

  void read(const fs::path& file) {
    const TextFile lines(file, "router trace", kLargestBytes);
    const std::string name = in_quotes(file.string());
    if (trim(lines.text()).starts_with('[')) {
      for (const JsonValue& line : JsonValue::parse(lines.text(), name).items()) add(line);
      return;
    }
    int64_t number = 0;
    for (const std::string_view line : split(lines.text(), '\n')) {
      ++number;
      if (line.empty() || line.starts_with('#') || line.starts_with("//")) continue;
      if (line.starts_with("```")) continue;
      add(JsonValue::parse(line, fmt::format("{} line {}", name, number)));
    }
  }

  void finish() {
    trace_.patterns_a_step_ = std::ssize(ranks_);
    for (auto& [key, lines] : lines_) {
      const auto& [step, micro_batch, is_mtp, layer] = key;
      Pattern& pattern = trace_.patterns_.emplace_back(Pattern{layer, {}, {}});
      const std::set<int>& ranks = ranks_[{is_mtp, layer}];
      // A few gaps are ranks without tokens. Many mean that only part of a job was recorded.
      const bool keeps_numbers = *ranks.rbegin() < 2 * std::ssize(ranks) - 1;
      for (const int rank : ranks) {
        const auto line = lines.find(rank);
        if (line == lines.end()) {
          refuse(
              "{} has no partner: rank {} lacks step {} of layer {}; cut all ranks' traces alike",
              lines.begin()->second.place, rank, step, layer);
        }
        const std::vector<int32_t>& experts = line->second.experts;
        if (keeps_numbers) pattern.tokens.resize(rank);
        pattern.tokens.push_back(std::ssize(experts) / trace_.top_k_);
        pattern.experts.insert(pattern.experts.end(), experts.begin(), experts.end());
      }
      lines.clear();
    }
  }

 private:
  // Step, micro-batch, whether the block is "mtp", and layer.
  using Key = std::tuple<int, int, bool, int>;

  struct Line {
    std::string place;
    std::vector<int32_t> experts;
  };

  void add(const JsonValue& json) {
    const auto index = [&](const char* key) {
      const auto value = json.find(key);
      return value ? static_cast<int>(value->integer(0, INT32_MAX)) : 0;
    };
    const int top_k = static_cast<int>(json.at("topk").integer(1, std::min(limit_, kMostChoices)));
    if (trace_.top_k_ != 0 && top_k != trace_.top_k_) {
      refuse("{} has topk {}, but earlier lines have {}", json.place(), top_k, trace_.top_k_);
    }
    trace_.top_k_ = top_k;

    const std::vector<JsonValue> tokens = json.at("top_indices").items();
    if (json.find("num_tokens") && index("num_tokens") != std::ssize(tokens)) {
      refuse("{} has num_tokens {}, but top_indices lists {} tokens", json.place(),
             index("num_tokens"), tokens.size());
    }
    Line line{json.place(), {}};
    for (const JsonValue& token : tokens) add_token(token, line.experts);

    const int rank = index("rank");
    const auto block = json.find("block");
    const bool is_mtp = block && keyword(block->text()) == "mtp";
    Key key{index("step"), 0, is_mtp, index("layer")};
    std::get<1>(key) = micro_batches_[{key, rank}]++;
    lines_[key][rank] = std::move(line);
    ranks_[{is_mtp, index("layer")}].insert(rank);
  }

  void add_token(const JsonValue& token, std::vector<int32_t>& all) {
    const std::vector<int32_t> experts = token.integers(INT32_MIN, INT32_MAX);
    if (std::ssize(experts) != trace_.top_k_) {
      refuse("{} lists {} experts, but topk is {}; write -1 for no expert", token.place(),
             experts.size(), trace_.top_k_);
    }
    for (const int32_t expert : experts) {
      if (expert < kNone || expert >= limit_) {
        refuse("{}: expert {} is out of range; they are numbered from 0 to {}, and -1 is none",
               token.place(), expert, limit_ - 1);
      }
      if (expert != kNone && std::ranges::count(experts, expert) > 1) {
        refuse("{} lists expert {} twice", token.place(), expert);
      }
      trace_.experts_ = std::max(trace_.experts_, expert + 1);
      all.push_back(expert);
    }
  }

  Trace& trace_;
  int limit_;
  std::map<Key, std::map<int, Line>> lines_;          // and by rank
  std::map<std::pair<Key, int>, int> micro_batches_;  // how often a rank has had a key

  // By block and layer, since the stages of a pipeline have different ones.
  std::map<std::pair<bool, int>, std::set<int>> ranks_;
};

Trace::Trace(const fs::path& path, int experts) : experts_(experts) {
  Reader reader(*this);
  for (const fs::path& file : files_at(path)) reader.read(file);
  reader.finish();
  if (patterns_.empty()) refuse("the router trace {} has no lines", in_quotes(path.string()));
  experts_ = std::max(experts_, top_k_);
}

bool Trace::is_at(const fs::path& path) {
  std::error_code error;
  const std::string extension = lower(path.extension().string());
  if (fs::is_directory(path, error) || extension == ".jsonl") return true;
  if (extension == ".csv" || extension == ".h5") return false;
  return trim(TextFile(path, "routing file", kLargestBytes).text()).find_first_of("{[") == 0;
}

std::vector<int> Trace::layers() const {
  std::vector<int> layers(patterns_.size());
  std::ranges::transform(patterns_, layers.begin(), &Pattern::layer);
  return layers;
}

std::optional<int64_t> Trace::tokens(int pattern, int rank) const {
  const std::vector<int64_t>& tokens = patterns_[pattern].tokens;
  return tokens[rank % tokens.size()];
}

// A batch that is larger than the recorded one goes through it again.
void Trace::choose(int pattern, const Random& /*random*/, int64_t first_token,
                   std::span<int32_t> experts) const {
  const std::vector<int32_t>& recorded = patterns_[pattern].experts;
  for (size_t i = 0; i < experts.size(); ++i) {
    experts[i] = recorded.empty() ? kNone : recorded[(first_token * top_k_ + i) % recorded.size()];
  }
}

}  // namespace synclab::moe
