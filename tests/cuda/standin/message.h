// Bytes from one rank's NCCL kernel to another's, where ranks are processes: a file in the folder
// that STANDIN_NCCL_FOLDER names, which its receiver removes.
#pragma once

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>
#include <utility>

#include "tests/cuda/standin/standin.h"

namespace standin {

class Message {
 public:
  static const char* folder() { return std::getenv("STANDIN_NCCL_FOLDER"); }

  explicit Message(const std::string& name) : path_(std::filesystem::path(folder()) / name) {}

  // Each is called until it says that the bytes have arrived.
  bool send(const void* from, size_t bytes) {
    if (!std::exchange(is_moved_, true)) {
      const std::string draft = path_.string() + ".draft";
      std::ofstream(draft).write(static_cast<const char*>(from), static_cast<int64_t>(bytes));
      std::filesystem::rename(draft, path_);
    }
    return !std::filesystem::exists(path_);
  }

  bool receive(void* to, size_t bytes) {
    if (is_moved_ || !std::filesystem::exists(path_)) return is_moved_;
    if (std::filesystem::file_size(path_) != bytes)
      violation("the ranks of an NCCL call differ in their counts");
    std::ifstream(path_).read(static_cast<char*>(to), static_cast<int64_t>(bytes));
    return is_moved_ = std::filesystem::remove(path_);
  }

 private:
  std::filesystem::path path_;
  bool is_moved_ = false;
};

}  // namespace standin
