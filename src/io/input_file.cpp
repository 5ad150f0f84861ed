#include "io/input_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <cerrno>

#include "core/error.h"
#include "core/text.h"

namespace synclab {

// Without O_NONBLOCK, opening a pipe that nobody writes would never return.
InputFile::InputFile(const std::filesystem::path& path, std::string_view role)
    : name_(fmt::format("the {} {}", role, in_quotes(path.string()))),
      file_(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  struct stat status {};
  if (!file_ || ::fstat(file_.get(), &status) != 0) {
    refuse("cannot read {}: {}; check the path", name_, system_message(errno));
  }
  if (!S_ISREG(status.st_mode)) refuse("{} is not a regular file; name a saved file", name_);
  bytes_ = status.st_size;
}

void InputFile::read(int64_t offset, std::span<std::byte> to) const {
  while (!to.empty()) {
    const ssize_t got = ::pread(file_.get(), to.data(), to.size(), offset);
    if (got < 0 && errno == EINTR) continue;
    if (got < 0) refuse("cannot read {} at byte {}: {}", name_, offset, system_message(errno));
    if (got == 0) refuse("{} ends at byte {}; was it changed during the run?", name_, offset);
    to = to.subspan(got);
    offset += got;
  }
}

std::string InputFile::read(int64_t offset, int64_t bytes) const {
  std::string text(bytes, 0);
  read(offset, std::as_writable_bytes(std::span(text)));
  return text;
}

std::shared_ptr<void> InputFile::map() const {
  void* start = ::mmap(nullptr, bytes_, PROT_READ, MAP_PRIVATE, file_.get(), 0);
  if (start == MAP_FAILED) refuse("cannot read {}: {}", name_, system_message(errno));
  return {start, [size = bytes_](void* mapped) { ::munmap(mapped, size); }};
}

}  // namespace synclab
