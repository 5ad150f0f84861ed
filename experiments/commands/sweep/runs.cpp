#include "experiments/commands/sweep/runs.h"

#include <cctype>
#include <map>

#include "core/checksum.h"

namespace synclab::sweep {
namespace {

constexpr size_t kKeyDigits = 16;

// A label as letters that are safe in any file system and shell.
std::string slug_of(const std::string& label) {
  constexpr size_t kLongest = 100;
  std::string slug;
  for (const char c : label.substr(0, kLongest)) {
    const bool joins = !slug.empty() && (c == '=' || c == '.' || c == '-');
    if (joins || std::isalnum(static_cast<unsigned char>(c)) != 0) {
      slug += c;
    } else if (!slug.empty() && slug.back() != '_') {
      slug += '_';
    }
  }
  return slug.empty() || slug.back() == '_' ? slug : slug + '_';
}

}  // namespace

std::vector<Run> list_runs(const std::vector<Launch>& launches, int64_t repeats) {
  // Two cases may be the same but for their names, as in an A/A test.
  std::map<std::string, int> seen;
  std::vector<int> twin;
  twin.reserve(launches.size());
  for (const Launch& launch : launches) twin.push_back(seen[launch.identity()]++);

  std::vector<Run> runs;
  for (int64_t repeat = 0; repeat < repeats; ++repeat) {
    for (size_t turn = 0; turn < launches.size(); ++turn) {
      const size_t index = repeat % 2 == 0 ? turn : launches.size() - 1 - turn;
      const Launch& launch = launches[index];
      const std::string all = fmt::format("{}{} {}", launch.identity(), twin[index], repeat);
      Checksum key;
      key.add(std::as_bytes(std::span(all)));
      runs.push_back({&launch, repeat,
                      fmt::format("{}r{}-{:0{}x}", slug_of(launch.point().label()), repeat,
                                  key.value(), kKeyDigits)});
    }
  }
  return runs;
}

std::string key_of(const std::string& stem) {
  const size_t dash = stem.find_last_not_of("0123456789abcdef");
  const bool named =
      dash != std::string::npos && stem[dash] == '-' && stem.size() == dash + 1 + kKeyDigits;
  return named ? stem.substr(dash + 1) : "";
}

}  // namespace synclab::sweep
