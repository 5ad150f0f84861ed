// Lets an all-reduce that knows only host memory sum device memory, in a pipeline of parts: one is
// summed while the next are copied out and the last are copied back.
#pragma once

#include <memory>
#include <vector>

#include "comm/all_reduce.h"
#include "comm/staging/stager.h"

namespace synclab {

class StagedAllReduce final : public AllReduce {
 public:
  StagedAllReduce(std::unique_ptr<AllReduce> inner, Stager& stager, int64_t part_bytes);

  void start(const Buffer& data) override;
  bool advance() override;
  bool is_counted() const override { return inner_->is_counted(); }

 private:
  static constexpr int64_t kPartsInFlight = 4;

  struct Part {
    Buffer on_device;
    Stager::Slot slot;
    Stager::Copy copy;
  };

  Part& part(int64_t index) { return parts_[index % kPartsInFlight]; }
  bool take_one_step();

  std::unique_ptr<AllReduce> inner_;
  Stager& stager_;
  int64_t part_count_;
  std::vector<Part> parts_;
  Buffer data_;

  // Parts below these numbers have got that far.
  int64_t copying_out_ = 0;
  int64_t summing_ = 0;
  int64_t copying_back_ = 0;
  int64_t done_ = 0;
};

}  // namespace synclab
