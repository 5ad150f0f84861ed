#include "record/result_writer.h"

#include <fcntl.h>
#include <sys/file.h>

#include <cerrno>
#include <cstdio>
#include <random>
#include <utility>

#include "core/descriptor.h"
#include "core/error.h"
#include "core/text.h"
#include "record/hdf5_file.h"

namespace synclab {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void refuse_existing(const fs::path& path) {
  refuse("{} already exists; choose another --out, or pass --overwrite", in_quotes(path.string()));
}

// HDF5 readers hold a shared lock for as long as they have a file open.
bool has_reader(const fs::path& path) {
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  return !file || (::flock(file.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK);
}

bool rename_with(unsigned flags, const fs::path& from, const fs::path& to) {
  return ::renameat2(AT_FDCWD, from.c_str(), AT_FDCWD, to.c_str(), flags) == 0;
}

}  // namespace

ResultWriter::ResultWriter(const fs::path& path, bool overwrite)
    : path_(path), overwrite_(overwrite) {
  std::error_code error;
  if (fs::is_symlink(path, error)) path_ = fs::weakly_canonical(path, error);
  const fs::file_status status = fs::status(path_, error);
  if (!path_.has_filename() || (fs::exists(status) && !fs::is_regular_file(status))) {
    refuse("{} is not a regular file; give --out a file name such as run.h5",
           in_quotes(path.string()));
  }
  if (fs::exists(status) && !overwrite) refuse_existing(path);
  if (status.type() == fs::file_type::none) {
    refuse("cannot write {}: {}; choose another --out", in_quotes(path.string()), error.message());
  }

  const fs::path folder = path_.has_parent_path() ? path_.parent_path() : ".";
  spare_ = folder / fmt::format(".synclab-{:08x}.spare", std::random_device()());
  fs::create_directories(folder, error);
  if (error || !Descriptor(::open(spare_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666))) {
    refuse("cannot write in the folder {}: {}; choose another --out", in_quotes(folder.string()),
           error ? error.message() : system_message(errno));
  }
}

ResultWriter::~ResultWriter() {
  std::error_code ignored;
  fs::remove(spare_, ignored);
}

void ResultWriter::set(const std::string& group, const Attributes& attributes) {
  for (const auto& [name, value] : attributes) pending_.attributes[group][name] = value;
}

void ResultWriter::add_rows(const Table& table, std::span<const std::byte> records,
                            bool replacing) {
  int64_t& length = lengths_[table.path];
  Rows& rows = pending_.tables.try_emplace(table.path, Rows{&table, length, {}}).first->second;
  if (replacing) rows = {&table, 0, {}};
  rows.records.insert(rows.records.end(), records.begin(), records.end());
  length = rows.first + static_cast<int64_t>(rows.records.size() / table.record_bytes);
}

void ResultWriter::flush() {
  try {
    update_spare();
    publish_spare();
  } catch (const std::exception& exception) {
    if (as_error(exception).fault() == Fault::bad_input) throw;
    fail("cannot write {}: {}; free some space or choose another --out", in_quotes(path_.string()),
         exception.what());
  }
  previous_ = std::exchange(pending_, {});
}

void ResultWriter::update_spare() {
  // A notebook may still hold what was the visible file. It keeps that one, unchanged.
  const bool reuse = std::exchange(spare_is_sound_, false) && !has_reader(spare_);
  if (published_ && !reuse) {
    fs::remove(spare_);
    fs::copy_file(path_, spare_);
  }
  Hdf5File file(spare_, published_ ? Hdf5File::Mode::write : Hdf5File::Mode::create);
  const auto apply = [&](const Changes& changes) {
    for (const auto& [group, attributes] : changes.attributes)
      file.set_attributes(group, attributes);
    for (const auto& [name, rows] : changes.tables) {
      file.write_rows(*rows.table, rows.first, rows.records);
    }
  };
  try {
    if (reuse) apply(previous_);
    apply(pending_);
    file.close();
  } catch (const Error&) {
    // HDF5 keeps a file open that it could not finish, and so its space, even once it is removed.
    std::error_code ignored;
    fs::resize_file(spare_, 0, ignored);
    throw;
  }
}

// Network file systems know neither RENAME_NOREPLACE nor RENAME_EXCHANGE; hard links do the same.
void ResultWriter::publish_spare() {
  std::error_code no_link;
  if (published_) {
    spare_is_sound_ = rename_with(RENAME_EXCHANGE, spare_, path_);
    if (spare_is_sound_) return;
    const fs::path kept = spare_.string() + ".old";
    fs::create_hard_link(path_, kept, no_link);
    fs::rename(spare_, path_);
    if (!no_link) fs::rename(kept, spare_);
    spare_is_sound_ = !no_link;
    return;
  }
  if (overwrite_ || !rename_with(RENAME_NOREPLACE, spare_, path_)) {
    if (!overwrite_) fs::create_hard_link(spare_, path_, no_link);
    if (no_link && fs::exists(path_)) refuse_existing(path_);  // another run was quicker
    fs::rename(spare_, path_);
  }
  published_ = true;
}

}  // namespace synclab
