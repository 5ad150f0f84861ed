// A new folder for temporary files, which goes with its owner.
#pragma once

#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <string>

#include "core/error.h"
#include "core/interface.h"
#include "core/text.h"

namespace synclab {

class TemporaryFolder : public Interface {
 public:
  TemporaryFolder() {
    std::error_code error;
    std::string name = (std::filesystem::temp_directory_path(error) / "synclab-XXXXXX").string();
    if (::mkdtemp(name.data()) == nullptr)
      fail("cannot make the folder {}: {}; set TMPDIR", in_quotes(name), system_message(errno));
    path_ = name;
  }
  ~TemporaryFolder() override {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

}  // namespace synclab
