// The file that one rank writes of a checkpoint. docs/checkpoints.md gives its format.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "core/checksum.h"
#include "core/descriptor.h"
#include "core/error.h"
#include "core/range.h"
#include "io/input_file.h"

namespace synclab {

// What a run must share with the one that it resumes, by name.
using RunFacts = std::map<std::string, std::string>;

// Some elements of one of the checkpoint's arrays.
struct Extent {
  int64_t array = 0;
  Range range;
};

// All that stands before a part's floats, which are those of the extents in their order.
struct PartHeader {
  int64_t step = 0;  // the first that is still to do
  int64_t parts = 0;
  RunFacts facts;
  std::vector<Extent> extents;
};

class PartWriter {
 public:
  PartWriter(std::filesystem::path path, const PartHeader& header);

  void add(std::span<const float> values) { add_bytes(std::as_bytes(values)); }

  // Adds the checksum, and returns once all is on the disk.
  void close();

 private:
  void add_bytes(std::span<const std::byte> bytes);
  void write(std::span<const std::byte> bytes);

  std::filesystem::path path_;
  Descriptor file_;
  std::vector<std::byte> block_;
  Checksum checksum_;
};

// Any other Error of a PartReader means that the file is damaged.
struct LaterFormat : Error {
  using Error::Error;
};

class PartReader {
 public:
  explicit PartReader(const std::filesystem::path& path);

  const InputFile& file() const { return file_; }

  // Reads all of it, against its checksum.
  void verify() const;

  PartHeader read_header();
  int64_t floats_offset() const { return floats_offset_; }  // after read_header()

 private:
  [[noreturn]] void damaged(std::string_view how) const { refuse("{} {}", file_.name(), how); }

  InputFile file_;
  int64_t floats_offset_ = 0;
};

}  // namespace synclab
