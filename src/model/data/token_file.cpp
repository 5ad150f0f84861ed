#include "model/data/token_file.h"

#include <algorithm>
#include <charconv>
#include <cstring>

#include "core/error.h"
#include "core/text.h"
#include "io/input_file.h"

namespace synclab {
namespace {

constexpr std::string_view kTokenFileMagic = "\x93NUMPY";
constexpr size_t kShortest = 12;  // the magic, a version, and the header's length

// The header is Python: {'descr': '<u2', 'fortran_order': False, 'shape': (3,), }
std::string_view field(std::string_view header, std::string_view key, char opens, char closes) {
  const size_t named = header.find(key);
  const size_t first =
      named == std::string_view::npos ? named : header.find(opens, named + key.size());
  const size_t last = first == std::string_view::npos ? first : header.find(closes, first + 1);
  return last == std::string_view::npos ? "" : trim(header.substr(first + 1, last - first - 1));
}

}  // namespace

bool TokenFile::is_at(const std::filesystem::path& path) {
  const std::string ending = lower(path.extension().string());
  if (ending == ".npy" || ending == ".npz" || ending == ".bin") return true;
  const InputFile file(path, "data file");
  return file.read(0, std::min(file.bytes(), std::ssize(kTokenFileMagic))) == kTokenFileMagic;
}

TokenFile::TokenFile(const std::filesystem::path& path, int64_t vocabulary)
    : file_(path, "token file", INT64_MAX) {
  const std::string name = "the token file " + in_quotes(path.string());
  const std::string_view all = file_.bytes();
  if (all.size() < kShortest || !all.starts_with(kTokenFileMagic)) {
    refuse("{} is not in NumPy's .npy format; make it with synclab-tokenize or numpy.save", name);
  }

  const size_t length_bytes = all[6] == 1 ? 2 : 4;
  size_t length = 0;
  std::memcpy(&length, &all[8], length_bytes);
  const std::string_view header = all.substr(8 + length_bytes, length);
  if (header.size() < length) refuse("{} is truncated in its header; copy it again", name);
  data_ = all.substr(8 + length_bytes + length);

  const std::string_view type = field(header, "'descr'", '\'', '\'');
  const auto is_one_of = [&](size_t at, std::string_view any) {
    return any.find(type[at]) != std::string_view::npos;
  };
  if (type.size() != 3 || !is_one_of(0, "<|") || !is_one_of(1, "iu") || !is_one_of(2, "1248")) {
    refuse("{} holds values of type {}; save little-endian integers", name, in_quotes(type));
  }
  is_signed_ = type[1] == 'i';
  width_ = type[2] - '0';

  const std::string_view shape = field(header, "'shape'", '(', ')');
  int64_t count = -1;
  const char* rest = std::from_chars(shape.data(), shape.data() + shape.size(), count).ptr;
  if (count < 0 || shape.substr(rest - shape.data()) != ",") {
    refuse("{} has the shape {}; save the tokens in one dimension", name, in_quotes(shape));
  }
  if (count != size() || std::ssize(data_) % width_ != 0) {
    refuse("{} should hold {} tokens of {} bytes, but has {} bytes of them; copy it again", name,
           count, width_, data_.size());
  }
  for (int64_t i = 0; i < count; ++i) {
    const int64_t token = (*this)[i];
    if (token >= 0 && token < vocabulary) continue;
    refuse("{} has token {} at index {}, but the model's are 0 to {}; use its own tokenizer", name,
           token, i, vocabulary - 1);
  }
}

int64_t TokenFile::operator[](int64_t index) const {
  const auto as = [&](auto token) {
    std::memcpy(&token, &data_[index * sizeof token], sizeof token);
    return is_signed_ ? static_cast<std::make_signed_t<decltype(token)>>(token)
                      : static_cast<int64_t>(token);
  };
  if (width_ <= 2) return width_ == 1 ? as(uint8_t{}) : as(uint16_t{});
  return width_ == 4 ? as(uint32_t{}) : as(uint64_t{});
}

}  // namespace synclab
