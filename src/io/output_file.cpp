#include "io/output_file.h"

#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <fstream>
#include <random>

#include "core/error.h"
#include "core/text.h"

namespace synclab {

namespace fs = std::filesystem;

constexpr std::string_view kDraft = ".synclab-";  // and 8 digits

void prepare_output(const fs::path& path, bool overwrite) {
  const std::string name = in_quotes(path.string());
  std::error_code error;
  // The rename would replace a link, such as /dev/stdout, and not what it leads to.
  if (const fs::file_status status = fs::symlink_status(path, error); fs::exists(status)) {
    if (!fs::is_regular_file(status)) refuse("--out {} is no regular file; choose another", name);
    if (!overwrite) refuse("{} already exists; choose another --out, or pass --overwrite", name);
  }
  const fs::path folder = fs::absolute(path).parent_path();
  fs::create_directories(folder, error);
  if (error || ::access(folder.c_str(), W_OK) != 0) {
    refuse("cannot write in the folder of {}; choose another --out", name);
  }
}

void write_file(const fs::path& path, std::string_view text) {
  write_file(path, [&](std::ostream& out) { out << text; });
}

void write_file(const fs::path& path, const std::function<void(std::ostream&)>& write) {
  const fs::path draft =
      path.parent_path() / fmt::format("{}{:08x}", kDraft, std::random_device()());
  std::error_code ignored;  // without its folder, the draft fails too
  if (path.has_parent_path()) fs::create_directories(path.parent_path(), ignored);
  int cause = 0;
  try {
    std::ofstream out;
    out.exceptions(std::ios::failbit | std::ios::badbit);
    out.open(draft, std::ios::binary);
    write(out);
    out.close();
    if (::rename(draft.c_str(), path.c_str()) == 0) return;
    cause = errno;
  } catch (const std::ios::failure&) {
    cause = errno;
  } catch (...) {
    fs::remove(draft, ignored);
    throw;
  }
  fs::remove(draft, ignored);
  fail("cannot write {}: {}; make room, or write elsewhere", in_quotes(path.string()),
       system_message(cause));
}

void remove_drafts(const fs::path& folder) {
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
    const std::string name = entry.path().filename().string();
    if (name.starts_with(kDraft) && name.size() == kDraft.size() + 8) fs::remove(entry, ignored);
  }
}

}  // namespace synclab
