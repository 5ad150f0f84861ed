// Hands libFuzzer's inputs to a target as files, so that they take the way of a user's.
#include <sys/mman.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <ctime>

#include "core/error.h"
#include "tests/fuzz/fuzz.h"

namespace synclab::testing {
namespace {

// The clock is the processor's, so a busy machine gives neither less fuzzing nor false findings.
double cpu_s() { return static_cast<double>(std::clock()) / CLOCKS_PER_SEC; }

void run(const uint8_t* data, size_t bytes) {
  constexpr double kLongestInputS = 10;
  static const int file = ::memfd_create("input", 0);
  static const char* const budget_s = std::getenv("FUZZ_SECONDS");
  require(::ftruncate(file, static_cast<off_t>(bytes)) == 0 &&
              ::pwrite(file, data, bytes, 0) == static_cast<ssize_t>(bytes),
          "the input is saved");
  const double start_s = cpu_s();
  fuzz(fmt::format("/proc/self/fd/{}", file));
  require(cpu_s() - start_s < kLongestInputS, "a small file is read quickly");
  if (budget_s != nullptr && cpu_s() > std::strtod(budget_s, nullptr)) {
    print_message(fmt::format("fuzzed for {:.0f} s of CPU time", cpu_s()));
    std::raise(SIGUSR1);  // libFuzzer prints its counts and exits with 0
  }
}

}  // namespace

void read_or_refuse(const std::function<void()>& read) {
  try {
    read();
  } catch (const Error& error) {
    const std::string_view message = error.what();
    if (error.fault() == Fault::bad_input && message.find('\n') == std::string_view::npos) return;
    require(false, fmt::format("this is a refusal of one line: {}", message));
  }
}

void require(bool holds, std::string_view what) {
  if (holds) return;
  print_message(fmt::format("expected that {}", what));
  std::abort();
}

}  // namespace synclab::testing

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t bytes) {
  synclab::testing::run(data, bytes);
  return 0;
}
