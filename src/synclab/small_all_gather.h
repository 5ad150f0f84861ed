// Gives each member of a group a few numbers from every other, without blocking, in log n rounds
// (Bruck and others, 1997). Nobody ends before all have started, so it is a barrier too.
#pragma once

#include <algorithm>
#include <array>
#include <vector>

#include "comm/group.h"
#include "comm/transport.h"

namespace synclab {

class SmallAllGather {
 public:
  using Values = std::array<int64_t, 3>;

  SmallAllGather(Transport& transport, const Group& group, Tag tag)
      : transport_(transport), group_(group), me_(group.index_of(transport.rank())), tag_(tag) {}

  void start(const Values& mine) {
    values_.assign(group_.size(), mine);
    known_ = 1;
  }

  // True once it is done.
  bool advance() {
    const int n = group_.size();
    while (sending_.done() && receiving_.done()) {
      if (known_ >= n) return true;
      const int count = std::min(known_, n - known_);
      transport_.receive(receiving_, group_[(me_ + known_) % n], tag_,
                         Buffer::of(std::span(values_).subspan(known_, count)));
      transport_.send(sending_, group_[(me_ - known_ + n) % n], tag_,
                      Buffer::of(std::span(values_).first(count)));
      known_ *= 2;
    }
    return false;
  }

  const Values& of(int member) const {
    return values_[(member - me_ + group_.size()) % group_.size()];
  }

 private:
  Transport& transport_;
  const Group& group_;
  int me_;
  Tag tag_;
  std::vector<Values> values_;  // from this member's on
  int known_ = 0;
  Request sending_;
  Request receiving_;
};

}  // namespace synclab
