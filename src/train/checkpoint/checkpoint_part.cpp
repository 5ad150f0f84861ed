#include "train/checkpoint/checkpoint_part.h"

#include <fcntl.h>

#include <array>
#include <bit>
#include <cerrno>
#include <utility>

#include "core/error.h"
#include "core/text.h"

namespace synclab {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr int64_t kVersion = 1;
constexpr std::array<char, 8> kMagic{'s', 'y', 'n', 'c', 'l', 'a', 'b', '\n'};
constexpr int64_t kBlockBytes = 1 << 20;
constexpr int64_t kChecksumBytes = sizeof(uint64_t);
constexpr int64_t kMostElements = int64_t{1} << 50;

struct Start {
  std::array<char, 8> magic = kMagic;
  int64_t version = kVersion;
  int64_t step = 0;
  int64_t parts = 0;
  int64_t facts_bytes = 0;
  int64_t extents = 0;
};

template <class T>
std::span<std::byte> bytes_of(T& value) {
  return std::as_writable_bytes(std::span(&value, 1));
}

[[noreturn]] void cannot_write(const std::filesystem::path& path) {
  fail("cannot write the checkpoint {}: {}; the earlier ones are whole", in_quotes(path.string()),
       system_message(errno));
}

}  // namespace

PartWriter::PartWriter(std::filesystem::path path, const PartHeader& header)
    : path_(std::move(path)),
      file_(::open(path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666)) {
  if (!file_) cannot_write(path_);
  std::string facts;
  for (const auto& [name, value] : header.facts)
    facts += fmt::format("{0}{2}{1}{2}", name, value, '\0');
  Start start{.step = header.step,
              .parts = header.parts,
              .facts_bytes = std::ssize(facts),
              .extents = std::ssize(header.extents)};
  add_bytes(bytes_of(start));
  add_bytes(std::as_bytes(std::span(facts)));
  add_bytes(std::as_bytes(std::span(header.extents)));
}

void PartWriter::close() {
  checksum_.add(block_);
  write(block_);
  uint64_t sum = checksum_.value();
  write(bytes_of(sum));
  if (::fsync(file_.get()) != 0) cannot_write(path_);
}

void PartWriter::add_bytes(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const auto taken = bytes.first(std::min(bytes.size(), kBlockBytes - block_.size()));
    block_.insert(block_.end(), taken.begin(), taken.end());
    bytes = bytes.subspan(taken.size());
    if (block_.size() < kBlockBytes) return;
    checksum_.add(block_);
    write(block_);
    block_.clear();
  }
}

void PartWriter::write(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(file_.get(), bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) cannot_write(path_);
    if (written > 0) bytes = bytes.subspan(written);
  }
}

PartReader::PartReader(const std::filesystem::path& path) : file_(path, "checkpoint file") {
  if (file_.bytes() < int64_t{sizeof(Start)} + kChecksumBytes) damaged("is cut short");
}

void PartReader::verify() const {
  const Range covered{0, file_.bytes() - kChecksumBytes};
  std::vector<std::byte> block;
  Checksum checksum;
  for (int64_t i = 0; i < ceil_div(covered.count, kBlockBytes); ++i) {
    block.resize(covered.block(i, kBlockBytes).count);
    file_.read(i * kBlockBytes, block);
    checksum.add(block);
  }
  uint64_t stored = 0;
  file_.read(covered.end(), bytes_of(stored));
  if (stored != checksum.value()) damaged("is cut short or changed: its checksum is wrong");
}

PartHeader PartReader::read_header() {
  Start start;
  file_.read(0, bytes_of(start));
  if (start.magic != kMagic || start.version < 1) damaged("is not part of a checkpoint");
  if (start.version > kVersion) {
    throw LaterFormat(
        Fault::bad_input,
        fmt::format("{} has format {}, and this synclab reads up to {}; use a newer one",
                    file_.name(), start.version, kVersion));
  }
  int64_t left = file_.bytes() - int64_t{sizeof start} - kChecksumBytes;
  const auto take = [&](int64_t count, int64_t bytes_each) {
    if (count < 0 || count > left / bytes_each) damaged("is shorter than its header says");
    left -= count * bytes_each;
    return count;
  };
  std::string facts(take(start.facts_bytes, 1), '\0');
  PartHeader header{
      start.step, start.parts, {}, std::vector<Extent>(take(start.extents, sizeof(Extent)))};
  floats_offset_ = file_.bytes() - kChecksumBytes - left;
  file_.read(sizeof start, std::as_writable_bytes(std::span(facts)));
  file_.read(sizeof start + facts.size(), std::as_writable_bytes(std::span(header.extents)));

  const std::vector<std::string_view> words = split(facts, '\0');
  for (size_t i = 0; i + 1 < words.size(); i += 2)
    header.facts[std::string(words[i])] = words[i + 1];
  for (const auto& [array, range] : header.extents) {
    take(range.count, sizeof(float));
    if (array < 0 || range.begin < 0 || range.begin > kMostElements) damaged("has a wrong extent");
  }
  if (left != 0 || start.step < 0 || start.parts < 1) damaged("does not agree with its header");
  return header;
}

}  // namespace synclab
