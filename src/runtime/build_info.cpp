#include "runtime/build_info.h"

#include <fmt/core.h>

#include "record/hdf5_file.h"

// The Makefile defines these.
#ifndef SYNCLAB_COMMIT
#define SYNCLAB_COMMIT "unknown"
#endif
#ifndef SYNCLAB_FLAGS
#define SYNCLAB_FLAGS "unknown"
#endif

namespace synclab {
namespace {

constexpr const char* kVersion = "0.1.0";

}  // namespace

std::string version_line() { return fmt::format("synclab {} ({})", kVersion, SYNCLAB_COMMIT); }

Attributes build_facts() {
  return {{"version", kVersion},
          {"commit", SYNCLAB_COMMIT},
          {"compiler", __VERSION__},
          {"compiler_flags", SYNCLAB_FLAGS},
          {"hdf5", Hdf5File::library_version()}};
}

}  // namespace synclab
