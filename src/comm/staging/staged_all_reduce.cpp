#include "comm/staging/staged_all_reduce.h"

#include <utility>

namespace synclab {

StagedAllReduce::StagedAllReduce(std::unique_ptr<AllReduce> inner, Stager& stager,
                                 int64_t part_bytes)
    : inner_(std::move(inner)),
      stager_(stager),
      part_count_(part_bytes / kFloatBytes),
      parts_(kPartsInFlight) {}

void StagedAllReduce::start(const Buffer& data) {
  data_ = data;
  copying_out_ = summing_ = copying_back_ = done_ = 0;
}

bool StagedAllReduce::advance() {
  while (take_one_step()) {
  }
  return done_ == ceil_div(data_.count, part_count_);
}

bool StagedAllReduce::take_one_step() {
  if (copying_out_ < std::min(ceil_div(data_.count, part_count_), done_ + kPartsInFlight)) {
    Part& next = part(copying_out_);
    next.on_device = data_.slice(Range{0, data_.count}.block(copying_out_++, part_count_));
    next.slot = stager_.take_slot(next.on_device);
    next.copy = stager_.start(next.on_device, next.slot.host);
  } else if (done_ < copying_back_ && stager_.finished(part(done_).copy)) {
    stager_.give_back(part(done_++).slot);
  } else if (copying_back_ < summing_) {
    if (!inner_->advance()) return false;
    Part& summed = part(copying_back_++);
    summed.copy = stager_.start(summed.slot.host, summed.on_device);
  } else if (summing_ < copying_out_ && stager_.finished(part(summing_).copy)) {
    inner_->start(part(summing_++).slot.host);
  } else {
    return false;
  }
  return true;
}

}  // namespace synclab
