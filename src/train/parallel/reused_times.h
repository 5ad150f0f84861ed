// The short cut of a large simulation. Each kind of block is simulated twice in each pass: the
// first time lines the ranks up, and the second is timed. All later ones just take that long.
//
// The messages of those later ones do not exist, so they are in no record and contend with nothing.
#pragma once

#include <algorithm>
#include <functional>
#include <map>
#include <utility>
#include <vector>

#include "model/model_parallel_group.h"
#include "sync/stopwatch.h"

namespace synclab {

class ReusedTimes final : public Repeater {
 public:
  // `exposed_s` gives the total so far of the blocks' own communication.
  ReusedTimes(Transport& transport, std::function<double()> exposed_s)
      : transport_(transport), exposed_s_(std::move(exposed_s)), skipped_(transport) {}

  // Times hold for micro-batches of one size. Ranks that talk must pass the same `sizes`.
  void begin_micro_batch(const std::vector<int64_t>& sizes) { current_ = &by_sizes_[sizes]; }

  bool run(int kind, Phase phase, bool is_at_turn, const std::function<void()>& work) override {
    Known& known = (*current_)[{kind, phase}];
    const bool is_needed = phase == Phase::forward && is_at_turn && known.at_turn++ < kRuns;
    if (++known.runs > kRuns && !is_needed) {
      Device& device = transport_.device();
      device.occupy(Stream::compute, {.exact_s = std::max(0.0, known.time_s - known.exposed_s)});
      if (known.exposed_s > 0)
        skipped_.time({"reused"},
                      [&] { device.occupy(Stream::compute, {.exact_s = known.exposed_s}); });
      return false;
    }
    const double start_s = catch_up();
    const double exposed_before_s = exposed_s_();
    work();
    known.time_s = catch_up() - start_s;
    known.exposed_s = exposed_s_() - exposed_before_s;
    return true;
  }

  // Of the blocks that were left out since the last call.
  double take_exposed_s() { return skipped_.take_s(); }

 private:
  struct Known {
    int64_t runs = 0;
    int64_t at_turn = 0;
    double time_s = 0;
    double exposed_s = 0;
  };

  double catch_up() {
    const Stamp stamp(transport_);
    Device& device = transport_.device();
    transport_.wait_until([&] { return device.reached(stamp.event()); },
                          [] { return "computing"; });
    return stamp.time_s(device);
  }

  Transport& transport_;
  std::function<double()> exposed_s_;
  Stopwatch skipped_;
  using ByBlock = std::map<std::pair<int, Phase>, Known>;
  std::map<std::vector<int64_t>, ByBlock> by_sizes_;
  ByBlock* current_ = nullptr;
};

}  // namespace synclab
