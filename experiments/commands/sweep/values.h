// The values that one line of a study stands for: a list, whose items may be ranges.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace synclab::sweep {

inline constexpr size_t kMostValues = 10'000;

// "2, 4..8 +2, 16..64 x2". Where the text has a '|', that separates the items, so they can hold
// commas. Otherwise commas do, unless `key` is an option that takes a comma list itself.
std::vector<std::string> parse_values(std::string_view key, std::string_view text);

// Whether two values mean the same, as "1M" and "1024k" do.
bool same_value(std::string_view a, std::string_view b);

}  // namespace synclab::sweep
