// The safetensors format: 8 bytes with the length of a JSON header, that header, which says where
// each tensor lies, and the tensors end to end.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "io/input_file.h"

namespace synclab {

struct StoredTensor {
  enum class Type { f32, f16, bf16 };

  std::string name;
  std::vector<int64_t> shape;
  Type type = Type::f32;
  std::shared_ptr<const InputFile> file;
  int64_t offset_bytes = 0;  // in the file

  int64_t count() const;
  int64_t bytes() const { return count() * (type == Type::f32 ? 4 : 2); }
  std::string place() const;  // for errors

  // Reads these elements and no others. One that is not finite is refused.
  void read(int64_t first, std::span<float> values) const;
};

// Only headers are read, and they must account for every byte of their files.
class Safetensors {
 public:
  // One file, or the index.json of several.
  explicit Safetensors(const std::filesystem::path& path);

  const std::map<std::string, StoredTensor>& tensors() const { return tensors_; }

 private:
  void add_file(const std::filesystem::path& path);

  std::map<std::string, StoredTensor> tensors_;
};

// All of a file of fp32 tensors but their values, which follow in this order.
std::string safetensors_header(std::span<const StoredTensor> tensors);

std::string describe_shape(std::span<const int64_t> shape);  // [2, 3]

}  // namespace synclab
