#include "core/text_file.h"

#include <sys/mman.h>

#include <algorithm>
#include <array>

#include "core/error.h"
#include "core/input_file.h"
#include "core/text.h"
#include "core/units.h"

namespace synclab {
namespace {

using namespace std::string_view_literals;

struct Encoding {
  std::string_view mark;
  size_t unit_bytes = 1;
  bool big_endian = false;
};

constexpr std::array<Encoding, 5> kMarked{{{"\xef\xbb\xbf"sv, 1, false},
                                           {"\xff\xfe\0\0"sv, 4, false},
                                           {"\0\0\xfe\xff"sv, 4, true},
                                           {"\xff\xfe"sv, 2, false},
                                           {"\xfe\xff"sv, 2, true}}};

Encoding detect_encoding(std::string_view raw) {
  for (const Encoding& encoding : kMarked) {
    if (raw.starts_with(encoding.mark)) return encoding;
  }
  // Unmarked UTF-16 of mostly Latin text has a zero in one byte of nearly every pair.
  const std::string_view head = raw.substr(0, 1024);
  std::array<size_t, 2> zeros{};
  for (size_t i = 0; i < head.size(); ++i) zeros[i % 2] += head[i] == 0 ? 1 : 0;
  if (raw.size() % 2 == 0 && std::min(zeros[0], zeros[1]) == 0 &&
      3 * (zeros[0] + zeros[1]) > head.size()) {
    return {"", 2, zeros[0] > 0};
  }
  return {};
}

void append_utf8(std::string& out, uint32_t code) {
  constexpr std::array<uint32_t, 4> kLead{0x00, 0xc0, 0xe0, 0xf0};
  int more = 0;
  for (const uint32_t limit : {0x80U, 0x800U, 0x10000U}) more += code >= limit ? 1 : 0;
  out += static_cast<char>(kLead[more] | code >> (6 * more));
  while (more-- > 0) out += static_cast<char>(0x80 | (code >> (6 * more) & 0x3f));
}

// 0 past the end.
uint32_t read_unit(std::string_view raw, size_t at, const Encoding& encoding) {
  const size_t width = encoding.unit_bytes;
  uint32_t unit = 0;
  for (size_t i = 0; i < width && at + width <= raw.size(); ++i) {
    const size_t byte = encoding.big_endian ? i : width - 1 - i;
    unit = unit << 8 | static_cast<unsigned char>(raw[at + byte]);
  }
  return unit;
}

std::string to_utf8(std::string_view raw, const Encoding& encoding) {
  const size_t width = encoding.unit_bytes;
  if (width == 1) return std::string(raw);
  const auto unit_at = [&](size_t at) { return read_unit(raw, at, encoding); };
  std::string out;
  for (size_t at = 0; at + width <= raw.size(); at += width) {
    uint32_t code = unit_at(at);
    if (code >> 10 == 0x36 && unit_at(at + width) >> 10 == 0x37) {  // a surrogate pair
      at += width;
      code = 0x10000 + ((code & 0x3ff) << 10) + (unit_at(at) & 0x3ff);
    }
    append_utf8(out, code > 0x10ffff ? 0xfffd : code);
  }
  return out;
}

bool is_clean(std::string_view raw) {
  const Encoding encoding = detect_encoding(raw);
  return encoding.mark.empty() && encoding.unit_bytes == 1 &&
         raw.find('\r') == std::string_view::npos;
}

}  // namespace

std::string clean_text(std::string_view raw) {
  const Encoding encoding = detect_encoding(raw);
  std::string text = to_utf8(raw.substr(encoding.mark.size()), encoding);
  size_t kept = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    if (text[at] != '\r') {
      text[kept++] = text[at];
      continue;
    }
    const size_t next = text.find_first_not_of('\r', at);
    if (next != std::string::npos && text[next] == '\n') {
      at = next;
      text[kept++] = '\n';
    } else {
      for (; at < std::min(next, text.size()); ++at) text[kept++] = '\n';
      --at;
    }
  }
  text.resize(kept);
  return text;
}

std::string TextPart::text() const {
  return mark.empty() ? std::string(raw) : clean_text(std::string(mark).append(raw));
}

void cut_text(std::string_view raw, size_t bytes, const std::function<void(TextPart)>& visit) {
  const Encoding found = detect_encoding(raw);
  const Encoding& encoding = *std::ranges::find_if(kMarked, [&](const Encoding& marked) {
    return marked.unit_bytes == found.unit_bytes && marked.big_endian == found.big_endian;
  });
  const size_t width = encoding.unit_bytes;
  // A CR and half a surrogate pair need what follows. Zeros after a mark would make another mark.
  const auto holds_on = [&](size_t end) {
    const uint32_t last = read_unit(raw, end - width, encoding);
    return last == '\r' || last >> 10 == 0x36 || (width == 2 && read_unit(raw, end, encoding) == 0);
  };
  for (raw.remove_prefix(found.mark.size()); !raw.empty();) {
    size_t end = bytes;
    while (end < raw.size() && holds_on(end)) end += width;
    const std::string_view part = raw.substr(0, end);
    const bool is_plain = width == 1 && part.find('\r') == std::string_view::npos;
    visit({is_plain ? "" : encoding.mark, part});
    raw.remove_prefix(part.size());
  }
}

MappedFile::MappedFile(const std::filesystem::path& path, std::string_view role,
                       int64_t most_bytes) {
  const InputFile file(path, role);
  if (file.bytes() > most_bytes) {
    refuse("{} has {}, above the limit of {}; is it the right file?", file.name(),
           format_size(file.bytes()), format_size(most_bytes));
  }
  if (file.bytes() == 0) return;
  mapping_ = file.map();
  bytes_ = {static_cast<const char*>(mapping_.get()), static_cast<size_t>(file.bytes())};
}

void MappedFile::release_pages() const {
  if (mapping_) ::madvise(mapping_.get(), bytes_.size(), MADV_DONTNEED);
}

TextFile::TextFile(const std::filesystem::path& path, std::string_view role, int64_t most_bytes) {
  const auto file = std::make_shared<const MappedFile>(path, role, most_bytes);
  storage_ = file;
  text_ = file->bytes();
  if (is_clean(text_)) return;
  const auto cleaned = std::make_shared<const std::string>(clean_text(text_));
  storage_ = cleaned;
  text_ = *cleaned;
}

}  // namespace synclab
