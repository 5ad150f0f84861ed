// Passes a step's buffers through an AllReduce in order, several at once where it allows that.
#pragma once

#include <memory>
#include <utility>

#include "transport/all_reduce.h"

namespace synclab {

class OperationQueue {
 public:
  explicit OperationQueue(std::unique_ptr<AllReduce> collective)
      : collective_(std::move(collective)) {}

  const AllReduce& collective() const { return *collective_; }
  int ended() const { return ended_; }

  void begin_step() { started_ = ended_ = 0; }

  // Starts what it can of the operations below `ready`, each on data_of(number), and calls
  // end(number) for those that are done.
  template <class DataOf, class End>
  void advance(int ready, DataOf data_of, End end) {
    while (ended_ < ready) {
      for (; started_ < ready; ++started_) {
        const Buffer data = data_of(started_);
        if (started_ > 0 && collective_->follow(data)) continue;
        if (started_ > ended_) break;
        collective_->start(data);
      }
      if (!collective_->advance()) return;
      end(ended_++);
    }
  }

 private:
  std::unique_ptr<AllReduce> collective_;
  int started_ = 0;
  int ended_ = 0;
};

}  // namespace synclab
