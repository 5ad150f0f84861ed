#include "core/text.h"

#include <fmt/ranges.h>
#include <unicode/normalizer2.h>
#include <unicode/regex.h>
#include <unicode/uniset.h>

#include <algorithm>
#include <numeric>

namespace synclab {
namespace {

size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t replace = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({replace, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

}  // namespace

std::string_view trim(std::string_view text) {
  // U+00A0 comes with text that was pasted from a web page.
  for (size_t before = text.size() + 1; text.size() < before;) {
    before = text.size();
    for (const std::string_view blank : {" ", "\t", "\r", "\n", "\xc2\xa0"}) {
      if (text.starts_with(blank)) text.remove_prefix(blank.size());
      if (text.ends_with(blank)) text.remove_suffix(blank.size());
    }
  }
  return text;
}

std::string lower(std::string_view text) {
  std::string result(text);
  for (char& c : result) {
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
  }
  return result;
}

// NFKC for these letters alone: on all, it would turn 10² into 102.
std::string narrow(std::string_view text) {
  static const auto& kFullWidth = *new icu::UnicodeSet(U'！', U'～');  // it outlasts exit()
  UErrorCode status = U_ZERO_ERROR;
  std::string result;
  icu::StringByteSink<std::string> sink(&result);
  icu::FilteredNormalizer2(*icu::Normalizer2::getNFKCInstance(status), kFullWidth)
      .normalizeUTF8(0, {text.data(), static_cast<int32_t>(text.size())}, sink, nullptr, status);
  return result;
}

std::string keyword(std::string_view text) {
  std::string word = lower(trim(narrow(text)));
  if (word.ends_with('.')) word.pop_back();
  return word;
}

// ICU's, since std::regex takes seconds to compile wherever it is used.
std::optional<std::string> first_group(std::string_view text, const char* pattern) {
  const auto input = icu::UnicodeString::fromUTF8({text.data(), static_cast<int32_t>(text.size())});
  UErrorCode status = U_ZERO_ERROR;
  icu::RegexMatcher matcher(icu::UnicodeString::fromUTF8(pattern), input, 0, status);
  if (!matcher.find(status)) return std::nullopt;
  std::string group;
  return matcher.group(1, status).toUTF8String(group);
}

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> pieces;
  while (true) {
    const size_t end = text.find(separator);
    pieces.push_back(trim(text.substr(0, end)));
    if (end == std::string_view::npos) return pieces;
    text.remove_prefix(end + 1);
  }
}

std::string join(std::span<const std::string> pieces, std::string_view separator) {
  return fmt::format("{}", fmt::join(pieces, separator));
}

std::string either(std::span<const std::string> choices) {
  if (choices.size() < 2) return join(choices, "");
  return join(choices.first(choices.size() - 1), ", ") + " or " + choices.back();
}

std::string name_ranks(std::span<const int> ranks) {
  std::vector<std::string> runs;
  for (size_t first = 0, last = 0; first < ranks.size(); first = ++last) {
    while (last + 1 < ranks.size() && ranks[last + 1] == ranks[last] + 1) ++last;
    runs.push_back(first == last ? std::to_string(ranks[first])
                                 : fmt::format("{}-{}", ranks[first], ranks[last]));
  }
  return (ranks.size() == 1 ? "rank " : "ranks ") + join(runs, ", ");
}

std::string printable(std::string_view text) {
  std::string result;
  for (const char c : text) {
    const auto code = static_cast<unsigned char>(c);
    result += code < 0x20 || code == 0x7f ? fmt::format("\\x{:02x}", code) : std::string(1, c);
  }
  return result;
}

std::string in_quotes(std::string_view text) {
  constexpr size_t kLongest = 300;
  return "'" + printable(text.substr(0, kLongest)) + (text.size() > kLongest ? "...'" : "'");
}

std::string nearest(std::string_view word, std::span<const std::string> candidates) {
  std::string best;
  size_t best_distance = word.size() < 4 ? 2 : 3;
  for (const std::string& candidate : candidates) {
    if (word.size() > candidate.size() + best_distance) continue;
    const bool abbreviates = word.size() > 2 && candidate.starts_with(word);
    const size_t distance = abbreviates ? 1 : edit_distance(word, candidate);
    if (distance < best_distance) {
      best = candidate;
      best_distance = distance;
    }
  }
  return best;
}

}  // namespace synclab
