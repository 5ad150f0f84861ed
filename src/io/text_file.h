// The one reader of users' text files. However a file was saved (a byte-order mark, UTF-16 or
// UTF-32, CRLF or CR line ends), its text comes out as UTF-8 with LF.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

namespace synclab {

// A file's bytes, mapped, so that the ranks of a host share them.
class MappedFile {
 public:
  // `role` names the file in errors, as in "data file".
  MappedFile(const std::filesystem::path& path, std::string_view role, int64_t most_bytes);

  std::string_view bytes() const { return bytes_; }

  // Takes the pages that were read out of this process's memory, until they are read again.
  void release_pages() const;

 private:
  std::shared_ptr<void> mapping_;
  std::string_view bytes_;
};

class TextFile {
 public:
  // A clean file is not copied.
  TextFile(const std::filesystem::path& path, std::string_view role, int64_t most_bytes);

  std::string_view text() const { return text_; }

 private:
  std::shared_ptr<const void> storage_;
  std::string_view text_;
};

// The conversion that TextFile applies.
std::string clean_text(std::string_view raw);

// A piece of a file that can be converted by itself.
struct TextPart {
  std::string_view encoding;  // empty if `raw` needs no conversion
  std::string_view raw;

  std::string text() const;
};

// Cuts a file into parts of about `bytes`, a multiple of 4, whose texts add up to its own.
void cut_text(std::string_view raw, size_t bytes, const std::function<void(TextPart)>& visit);

}  // namespace synclab
