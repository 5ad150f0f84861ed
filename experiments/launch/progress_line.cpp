#include "experiments/launch/progress_line.h"

#include <fmt/core.h>
#include <unistd.h>

#include <cmath>
#include <limits>

#include "core/host.h"

namespace synclab {
namespace {

// A terminal's line is redrawn. Under mpirun or in a log, each update is a line of its own.
constexpr double kRedrawS = 1;
constexpr double kLineS = 5;

}  // namespace

ProgressLine::ProgressLine(const Collector* collector) : ProgressLine() {
  collector_ = collector;
  if (collector == nullptr) next_s_ = std::numeric_limits<double>::infinity();
}

ProgressLine::ProgressLine()
    : on_terminal_(::isatty(STDERR_FILENO) != 0),
      start_s_(monotonic_s()),
      next_s_(start_s_ + (on_terminal_ ? kRedrawS : kLineS)) {}

ProgressLine::~ProgressLine() {
  if (drawn_) std::fputs("\r\033[K", stderr);
}

void ProgressLine::update(std::string_view unit, int64_t done, int64_t total, double share_done) {
  if (!is_due() || share_done >= 1) return;
  const double spent_s = monotonic_s() - start_s_;
  std::string line = fmt::format("{} {}/{}", unit, done, total);
  if (const double loss = collector_ != nullptr ? collector_->latest_loss() : kUnknown;
      !std::isnan(loss)) {
    line += fmt::format(", loss {:.3f}", loss);
  }
  if (share_done > 0) line += fmt::format(", about {:.0f} s left", spent_s / share_done - spent_s);
  show(line);
}

bool ProgressLine::is_due() const { return monotonic_s() >= next_s_; }

void ProgressLine::show(const std::string& line) {
  const double now_s = monotonic_s();
  next_s_ = now_s + (on_terminal_ ? kRedrawS : std::max(kLineS, (now_s - start_s_) / 20));
  std::fputs((on_terminal_ ? "\r\033[K" + line : line + "\n").c_str(), stderr);
  drawn_ = on_terminal_;
}

}  // namespace synclab
