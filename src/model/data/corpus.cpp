#include "model/data/corpus.h"

#include <algorithm>
#include <limits>

namespace synclab {
namespace {

// A process may have only some 65,000 mappings.
constexpr int64_t kLargestCopiedBytes = 256 << 10;

// A sample costs the conversion of a part, and a part 40 bytes of memory.
constexpr size_t kPartBytes = 8 << 10;
constexpr int64_t kPartsPerRelease = 1024;

}  // namespace

void Corpus::add(const std::filesystem::path& path) {
  const MappedFile file(path, "data file", std::numeric_limits<int64_t>::max());
  if (std::ssize(file.bytes()) <= kLargestCopiedBytes) {
    const std::string& text = copied_.emplace_back(clean_text(file.bytes()));
    copied_bytes_ += std::ssize(text);
    return append({"", text});
  }
  mapped_.push_back(file);
  int64_t parts = 0;
  cut_text(file.bytes(), kPartBytes, [&](TextPart part) {
    append(part);
    if (++parts % kPartsPerRelease == 0) file.release_pages();
  });
  file.release_pages();
}

void Corpus::append(TextPart part) {
  const std::string text = part.text();
  if (text.empty()) return;
  TextPart* last = pieces_.empty() ? nullptr : &pieces_.back().part;
  if (last != nullptr && last->encoding.empty() && part.encoding.empty() &&
      last->raw.data() + last->raw.size() == part.raw.data()) {
    last->raw = {last->raw.data(), last->raw.size() + part.raw.size()};
  } else {
    pieces_.push_back({size_, part});
  }
  size_ += std::ssize(text);

  unsummed_ += text;
  const size_t whole_words = unsummed_.size() / 8 * 8;
  sum_.add(std::as_bytes(std::span(unsummed_).first(whole_words)));
  unsummed_.erase(0, whole_words);
}

uint64_t Corpus::checksum() const {
  Checksum sum = sum_;
  sum.add(std::as_bytes(std::span(unsummed_)));
  return sum.value();
}

std::string Corpus::read(Range range) const {
  std::string text;
  auto piece = std::prev(std::ranges::upper_bound(pieces_, range.begin, {}, &Piece::begin));
  for (; std::ssize(text) < range.count; ++piece) {
    const auto& [begin, part] = *piece;
    const int64_t skipped = range.begin + std::ssize(text) - begin;
    const int64_t missing = range.count - std::ssize(text);
    part.encoding.empty() ? text.append(part.raw, skipped, missing)
                          : text.append(part.text(), skipped, missing);
  }
  return text;
}

}  // namespace synclab
