// A file of tokens: NumPy's .npy, with one dimension of little-endian integers.
#pragma once

#include <filesystem>

#include <span>
#include <string_view>

#include "io/text_file.h"

namespace synclab {

class TokenFile {
 public:
  // Every token is checked here, so that no run stops halfway.
  TokenFile(const std::filesystem::path& path, int64_t vocabulary);

  // Whether a file is meant as one, by its name or its first bytes.
  static bool is_at(const std::filesystem::path& path);

  int64_t size() const { return std::ssize(data_) / width_; }
  int64_t operator[](int64_t index) const;
  std::span<const std::byte> bytes() const { return std::as_bytes(std::span(data_)); }

  void release_pages() const { file_.release_pages(); }

 private:
  MappedFile file_;
  std::string_view data_;
  int64_t width_ = 1;
  bool is_signed_ = false;
};

}  // namespace synclab
