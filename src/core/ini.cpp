#include "core/ini.h"

#include <algorithm>
#include <array>
#include <utility>

#include "core/error.h"
#include "core/text.h"
#include "core/text_file.h"

namespace synclab {
namespace {

constexpr auto kNone = std::string_view::npos;

bool is_blank_or_comment(std::string_view text) {
  text = trim(text);
  return text.empty() || text.front() == '#' || text.front() == ';';
}

std::string read_value(std::string_view raw, const std::string& place) {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 4> kQuotes{
      {{"\"", "\""}, {"'", "'"}, {"“", "”"}, {"‘", "’"}}};
  const std::string_view text = trim(raw);
  for (const auto& [open, close] : kQuotes) {
    if (!text.starts_with(open)) continue;
    const size_t end = text.find(close, open.size());
    if (end == kNone || !is_blank_or_comment(text.substr(end + close.size()))) {
      refuse("{}: the quotes in {} must enclose the whole value", place, in_quotes(text));
    }
    return std::string(text.substr(open.size(), end - open.size()));
  }
  // A mark begins a comment only after a blank, so that "run#2.h5" stays whole.
  size_t end = kNone;
  for (const std::string_view mark : {" #", " ;", "\t#", "\t;"})
    end = std::min(end, raw.find(mark));
  return std::string(trim(raw.substr(0, end)));
}

std::string read_key(std::string_view raw) {
  std::string key = lower(trim(raw));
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
