// The one INI parser. It keeps line numbers for errors, and takes quotes, both comment marks and
// any letter case, which Boost's does not.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace synclab {

struct IniEntry {
  std::string section;  // in lower case; "" before the first header
  std::string key;      // in lower case, with '-' for '_' and no leading dashes
  std::string value;    // without its quotes or comment
  std::string place;    // "'run.ini' line 3"
};

struct IniSection {
  std::string title;  // as it is written; "" for the lines before the first header
  std::string place;
  std::vector<IniEntry> entries;
};

std::vector<IniEntry> parse_ini(std::string_view text, std::string_view file_name);

// `role` names the file in errors. Files above 1 MiB are refused.
std::vector<IniEntry> read_ini(const std::filesystem::path& path, std::string_view role);

// For a file in which sections may be empty, or share a title.
std::vector<IniSection> read_ini_sections(const std::filesystem::path& path, std::string_view role);

}  // namespace synclab
