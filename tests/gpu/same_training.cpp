// Exits with 0 if two training runs agree in every loss and gradient norm, and the workers of the
// second end with the same bits.
//
// usage: same-training EXPECTED.h5 ACTUAL.h5 RELATIVE_TOLERANCE
#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "core/units.h"
#include "record/summary/summary.h"

namespace synclab {
namespace {

void compare(const char* name, const std::vector<double>& expected,
             const std::vector<double>& actual, double tolerance) {
  if (expected.empty() || actual.size() != expected.size()) fail("the runs differ in their steps");
  for (size_t step = 0; step < expected.size(); ++step) {
    if (std::abs(actual[step] / expected[step] - 1) <= tolerance) continue;
    fail("the {} of step {} is {}, not {}", name, step, actual[step], expected[step]);
  }
}

}  // namespace
}  // namespace synclab

int main(int argc, char** argv) {
  using namespace synclab;
  try {
    if (argc != 4) refuse("usage: same-training EXPECTED.h5 ACTUAL.h5 RELATIVE_TOLERANCE");
    const TrainSummary expected = summarise(argv[1]).train.value();
    const TrainSummary actual = summarise(argv[2]).train.value();
    compare("loss", expected.loss, actual.loss, parse_number(argv[3]));
    compare("gradient norm", expected.grad_norm, actual.grad_norm, parse_number(argv[3]));
    if (std::ranges::count(actual.checksums, actual.checksums.at(0)) !=
        std::ssize(actual.checksums)) {
      fail("the workers' parameters differ");
    }
    return 0;
  } catch (const std::exception& error) {
    print_message(error.what());
    return 1;
  }
}
