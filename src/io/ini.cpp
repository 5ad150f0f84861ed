#include "io/ini.h"

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "core/error.h"
#include "core/text.h"
#include "io/text_file.h"

namespace synclab {
namespace {

constexpr auto kNone = std::string_view::npos;
constexpr size_t kLongestTitle = 1000;

bool is_blank_or_comment(std::string_view text) {
  text = trim(text);
  return text.empty() || text.front() == '#' || text.front() == ';' || text.starts_with("```");
}

// If `text` begins with a quote, takes all up to the closing one off it, and returns what is
// inside.
std::optional<std::string_view> take_quoted(std::string_view& text) {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 4> kQuotes{
      {{"\"", "\""}, {"'", "'"}, {"“", "”"}, {"‘", "’"}}};
  for (const auto& [open, close] : kQuotes) {
    if (!text.starts_with(open)) continue;
    const size_t end = text.find(close, open.size());
    if (end == kNone) refuse("a quote in {} is never closed", in_quotes(text));
    const std::string_view inside = text.substr(open.size(), end - open.size());
    text = trim(text.substr(end + close.size()));
    return inside;
  }
  return std::nullopt;
}

// One quoted value, or a list of them that means the same without its quotes.
std::optional<std::string> read_quoted(std::string_view text) {
  std::string_view rest = text;
  std::vector<std::string> items;
  while (const auto item = take_quoted(rest)) {
    items.emplace_back(*item);
    if (items.size() == 1 && is_blank_or_comment(rest)) return items[0];
    if (item->find_first_of(",|") != kNone) break;
    if (is_blank_or_comment(rest)) return join(items, ", ");
    if (!rest.starts_with(',')) break;
    rest = trim(rest.substr(1));
  }
  if (items.empty()) return std::nullopt;
  refuse("the quotes in {} must enclose the whole value", in_quotes(text));
}

std::string read_value(std::string_view raw, const std::string& place) {
  try {
    if (auto value = read_quoted(trim(raw))) return *std::move(value);
  } catch (const Error& error) {
    refuse("{}: {}", place, error.what());
  }
  // A mark begins a comment only after a blank, so that "run#2.h5" stays whole.
  size_t end = kNone;
  for (const std::string_view mark : {" #", " ;", "\t#", "\t;"})
    end = std::min(end, raw.find(mark));
  return std::string(trim(raw.substr(0, end)));
}

std::string read_key(std::string_view raw) {
  std::string key = keyword(raw);
  std::ranges::replace(key, '_', '-');
  return key.erase(0, key.find_first_not_of('-'));
}

std::vector<IniSection> parse_sections(std::string_view text, std::string_view file_name) {
  std::vector<IniSection> sections(1);
  int number = 0;
  for (const std::string_view line : split(text, '\n')) {
    ++number;
    if (is_blank_or_comment(line)) continue;
    const std::string place = fmt::format("{} line {}", in_quotes(file_name), number);
    if (const size_t end = line.find(']');
        line.front() == '[' && end != kNone && is_blank_or_comment(line.substr(end + 1))) {
      if (end - 1 > kLongestTitle) {
        refuse("{}: a section's title can have up to {} bytes; shorten it", place, kLongestTitle);
      }
      sections.push_back({std::string(trim(line.substr(1, end - 1))), place});
      continue;
    }
    const size_t equals = line.find_first_of("=:");
    const std::string key = read_key(line.substr(0, equals));
    if (equals == kNone || key.empty()) {
      refuse("{}: expected 'key = value', not {}; a comment begins with #", place, in_quotes(line));
    }
    IniSection& section = sections.back();
    section.entries.push_back(
        {lower(section.title), key, read_value(line.substr(equals + 1), place), place});
  }
  return sections;
}

std::vector<IniEntry> entries_of(const std::vector<IniSection>& sections) {
  std::vector<IniEntry> entries;
  for (const IniSection& section : sections) {
    entries.insert(entries.end(), section.entries.begin(), section.entries.end());
  }
  return entries;
}

}  // namespace

std::vector<IniEntry> parse_ini(std::string_view text, std::string_view file_name) {
  return entries_of(parse_sections(text, file_name));
}

std::vector<IniEntry> read_ini(const std::filesystem::path& path, std::string_view role) {
  return entries_of(read_ini_sections(path, role));
}

std::vector<IniSection> read_ini_sections(const std::filesystem::path& path,
                                          std::string_view role) {
  return parse_sections(TextFile(path, role, 1 << 20).text(), path.string());
}

}  // namespace synclab
