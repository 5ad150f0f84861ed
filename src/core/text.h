// Small string helpers for parsers and messages.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace synclab {

std::string_view trim(std::string_view text);
std::string lower(std::string_view text);

// With ASCII in place of the full-width forms that East Asian keyboards type.
std::string narrow(std::string_view text);

// A word of a fixed set as it is compared: narrow, trimmed, in lower case, without a full stop.
std::string keyword(std::string_view text);

// The trimmed pieces between separators, empty ones included.
std::vector<std::string_view> split(std::string_view text, char separator);

std::string join(std::span<const std::string> pieces, std::string_view separator);

// "a, b or c".
std::string either(std::span<const std::string> choices);

// "rank 2" or "ranks 0, 4-7". The ranks must be sorted.
std::string name_ranks(std::span<const int> ranks);

// Users' text as it goes into a message: quoted, on one line, free of terminal controls.
std::string in_quotes(std::string_view text);

// The same without the quotes and at full length.
std::string printable(std::string_view text);

// The candidate that `word` is most likely a slip for, or "" where none is near.
std::string nearest(std::string_view word, std::span<const std::string> candidates);

// The first group of a regular expression, where it first matches in UTF-8 text.
std::optional<std::string> first_group(std::string_view text, const char* pattern);

template <class Entry>
std::vector<std::string> names_of(std::span<const Entry> table) {
  std::vector<std::string> names;
  names.reserve(table.size());
  for (const Entry& entry : table) names.emplace_back(entry.name);
  return names;
}

}  // namespace synclab
