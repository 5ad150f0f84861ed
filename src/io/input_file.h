// A user's file, open for reading its bytes.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "core/descriptor.h"

namespace synclab {

class InputFile {
 public:
  // `role` names the file in errors, as in "data file".
  InputFile(const std::filesystem::path& path, std::string_view role);

  const std::string& name() const { return name_; }  // "the data file 'a.txt'"
  int64_t bytes() const { return bytes_; }

  void read(int64_t offset, std::span<std::byte> to) const;
  std::string read(int64_t offset, int64_t bytes) const;

  // For MappedFile. It must not be empty.
  std::shared_ptr<void> map() const;

 private:
  std::string name_;
  Descriptor file_;
  int64_t bytes_ = 0;
};

}  // namespace synclab
