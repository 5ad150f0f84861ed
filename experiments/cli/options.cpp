#include "experiments/cli/options.h"

#include <algorithm>
#include <utility>

#include "core/text.h"
#include "core/units.h"
#include "experiments/cli/command_line.h"
#include "experiments/cli/option_table.h"
#include "io/ini.h"

namespace synclab {

Options::Options(std::string command, const std::vector<std::string>& arguments)
    : command_(std::move(command)) {
  for (const OptionSpec& option : option_table()) {
    if (!option.applies_to(command_)) continue;
    const std::string name(option.name);
    resolved_[name] = defaults_[name] = option.value.empty() ? "off" : option.fallback;
  }

  CommandLine line = parse_command_line(command_, arguments);
  words_ = std::move(line.words);
  if (!words_.empty() && find_command(command_)->arguments.empty()) {
    refuse("unexpected word {}; `synclab {}` takes only options, which begin with --",
           in_quotes(words_[0]), command_);
  }
  for (auto& [name, value] : line.options) {
    if (given(name) && (name == "set" || name == "from"))
      value.insert(0, given_[name].value + (name == "set" ? ',' : '\n'));
    given_[name] = {value, "--" + name};
  }
  if (given("config")) read_config(text("config"));
}

// One file can serve several commands: keys of other commands are passed over, and so are
// sections named after them. A section named after this command wins over the rest of the file.
void Options::read_config(const std::string& path) {
  std::map<std::string, Setting> general;
  std::map<std::string, Setting> specific;
  const std::vector<IniEntry> entries = read_ini(path, "config file");
  if (entries.empty()) {
    refuse("the config file {} sets nothing; write lines such as 'sync = ring'", in_quotes(path));
  }
  for (const IniEntry& entry : entries) {
    const OptionSpec* option = find_key(entry.key);
    if (option == nullptr) {
      refuse("{}: unknown key {}{}", entry.place, in_quotes(entry.key),
             advice_on_unknown(command_, entry.key));
    }
    if (option->name == "config") refuse("{}: a config file cannot name another", entry.place);
    const bool for_a_command = find_command(entry.section) != nullptr;
    if (!option->applies_to(command_) || (for_a_command && entry.section != command_)) continue;

    const Setting setting{entry.value, fmt::format("{} ({})", entry.place, option->name)};
    const auto [earlier, added] =
        (for_a_command ? specific : general).try_emplace(std::string(option->name), setting);
    if (!added && earlier->second.value != entry.value) {
      refuse("{}: it was already set to {}; keep one of the two lines", setting.source,
             in_quotes(earlier->second.value));
    }
  }
  given_.merge(specific);
  given_.merge(general);
}

Options::Setting Options::find(const std::string& name) const {
  const auto setting = given_.find(name);
  return setting != given_.end() ? setting->second : Setting{defaults_.at(name), "--" + name};
}

Attributes Options::arguments() const {
  Attributes written;
  for (const auto& [name, setting] : given_) written[name] = setting.value;
  return written;
}

void Options::give(const std::string& name, std::string value, std::string source) {
  given_[name] = {std::move(value), std::move(source)};
}

void Options::default_to(const std::string& name, std::string value) {
  defaults_.at(name) = std::move(value);
}

void Options::refuse_input_as_out() const {
  const std::string out = find("out").value;
  for (const char* input :
       {"config", "data", "model", "network", "routing", "expert-placement", "loads", "from"}) {
    const std::string paths = given(input) ? to_text(resolved_.at(input)) : "";
    for (const std::string_view path : split(paths, '\n')) {
      std::error_code missing;
      if (std::filesystem::equivalent(out, path, missing))
        refuse("--out {} is also the --{} file; choose another --out", in_quotes(out), input);
    }
  }
}

std::string Options::text(const std::string& name) {
  return read(name, [&](std::string_view value) {
    if (value.empty() && given(name)) refuse("expected {}, not nothing", find_option(name)->value);
    return std::string(value);
  });
}

std::string Options::choice(const std::string& name) {
  const auto listed = split(find_option(name)->value, '|');
  const std::vector<std::string> choices(listed.begin(), listed.end());
  return noted(name, read(name, [&](std::string_view value) {
                 std::string word = keyword(value);
                 if (std::ranges::find(choices, word) == choices.end()) {
                   refuse("expected {}, not {}", either(choices), in_quotes(value));
                 }
                 return word;
               }));
}

bool Options::flag(const std::string& name) {
  const bool on = read(name, parse_bool);
  resolve(name, int64_t{on ? 1 : 0});
  return on;
}

int64_t Options::integer(const std::string& name, int64_t least, int64_t most) {
  return noted(name, read(name, [&](std::string_view v) { return parse_integer(v, least, most); }));
}

int64_t Options::size(const std::string& name, int64_t least) {
  return noted(name, read(name, [&](std::string_view value) {
                 const int64_t bytes = parse_size(value);
                 if (bytes < least) {
                   refuse("expected at least {}, not {}", format_size(least), in_quotes(value));
                 }
                 return bytes;
               }));
}

double Options::number(const std::string& name) { return noted(name, read(name, parse_number)); }
double Options::time(const std::string& name) { return noted(name, read(name, parse_time)); }

}  // namespace synclab
