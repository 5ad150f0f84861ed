#include "experiments/commands/sweep/shell_words.h"

#include <algorithm>
#include <cctype>

#include "core/error.h"
#include "core/text.h"

namespace synclab::sweep {
namespace {

std::string quoted_if_need_be(const std::string& word) {
  const bool plain = !word.empty() && word[0] != '=' && std::ranges::all_of(word, [](char c) {
    return std::isalnum(static_cast<unsigned char>(c)) != 0 ||
           std::string_view("_-+=.,:/@").find(c) != std::string_view::npos;
  });
  if (plain) return word;
  std::string quoted = "'";
  for (const char c : word) quoted += c == '\'' ? R"('\'')" : std::string(1, c);
  return quoted + "'";
}

}  // namespace

std::string shell_line(const Words& words) {
  Words quoted(words.size());
  std::ranges::transform(words, quoted.begin(), quoted_if_need_be);
  return join(quoted, " ");
}

Words split_words(std::string_view line) {
  Words words;
  bool in_word = false;
  char quote = 0;
  for (const char c : line) {
    if (quote == 0 && (c == ' ' || c == '\t')) {
      in_word = false;
      continue;
    }
    if (!in_word) words.emplace_back();
    in_word = true;
    if (quote == 0 && (c == '"' || c == '\'')) {
      quote = c;
    } else if (c == quote) {
      quote = 0;
    } else {
      words.back() += c;
    }
  }
  if (quote != 0) refuse("a quote in {} is never closed", in_quotes(line));
  return words;
}

}  // namespace synclab::sweep
