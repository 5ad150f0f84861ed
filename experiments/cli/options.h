// A command's options, from its command line and its --config file. Reading one checks it, and
// notes what it resolved to for the result file.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "core/attributes.h"
#include "core/error.h"

namespace synclab {

class Options {
 public:
  Options(std::string command, const std::vector<std::string>& arguments);

  const std::string& command() const { return command_; }
  const std::vector<std::string>& words() const { return words_; }
  bool takes(const std::string& name) const { return defaults_.contains(name); }
  bool given(const std::string& name) const { return given_.contains(name); }

  std::string text(const std::string& name);
  std::string choice(const std::string& name);
  bool flag(const std::string& name);
  int64_t integer(const std::string& name, int64_t least, int64_t most);
  int64_t size(const std::string& name, int64_t least);
  double number(const std::string& name);
  double time(const std::string& name);

  // Calls parse(text), and tells a refusal where the text came from.
  template <class Parse>
  auto read(const std::string& name, Parse parse) {
    const Setting setting = find(name);
    resolve(name, setting.value);
    try {
      return parse(std::string_view(setting.value));
    } catch (const Error& error) {
      refuse("{}: {}", setting.source, error.what());
    }
  }

  // For a value that costs to make, such as what a file holds: only the first call makes it.
  template <class T, class Make>
  const T& once(const std::string& name, Make make) {
    std::shared_ptr<const void>& made = made_[name];
    if (!made) made = std::make_shared<const T>(make(text(name)));
    return *static_cast<const T*>(made.get());
  }

  // As if it stood on the command line; `source` is what a refusal will call it.
  void give(const std::string& name, std::string value, std::string source);

  // Refuses an --out that is also the file of another option.
  void refuse_input_as_out() const;

  // Adds what is not given yet.
  void read_config(const std::string& path);

  // Sets a default that depends on other things, which is then read like any value.
  void default_to(const std::string& name, std::string value);

  void resolve(const std::string& name, Attribute value) { resolved_[name] = std::move(value); }

  // Those that were given, on the command line or in --config, as they were written.
  Attributes arguments() const;

  // Every option of the command.
  const Attributes& resolved() const { return resolved_; }

 private:
  struct Setting {
    std::string value;
    std::string source;  // "--steps", or the file and line
  };

  Setting find(const std::string& name) const;

  template <class T>
  T noted(const std::string& name, T value) {
    resolve(name, value);
    return value;
  }

  std::string command_;
  std::vector<std::string> words_;
  std::map<std::string, Setting> given_;
  std::map<std::string, std::string> defaults_;
  Attributes resolved_;
  std::map<std::string, std::shared_ptr<const void>> made_;
};

}  // namespace synclab
