// The text of any number of files, end to end, as TextFile would give it. Large files stay mapped
// and are converted a part at a time when they are read, so no rank holds a copy of one.
#pragma once

#include <deque>
#include <filesystem>
#include <string>
#include <vector>

#include "core/checksum.h"
#include "core/range.h"
#include "io/text_file.h"

namespace synclab {

class Corpus {
 public:
  // Reads the file through once.
  void add(const std::filesystem::path& path);

  int64_t size() const { return size_; }
  int64_t copied_bytes() const { return copied_bytes_; }  // of the small files
  uint64_t checksum() const;

  std::string read(Range range) const;

 private:
  struct Piece {
    int64_t begin = 0;  // in the whole text
    TextPart part;
  };

  void append(TextPart part);

  std::vector<MappedFile> mapped_;
  std::deque<std::string> copied_;
  std::deque<Piece> pieces_;
  int64_t size_ = 0;
  int64_t copied_bytes_ = 0;
  Checksum sum_;
  std::string unsummed_;  // less than a word
};

}  // namespace synclab
