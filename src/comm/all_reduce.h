// Something that sums a buffer over a group of ranks, in place: one of our schedules, or a
// library's own collective. A schedule can also do only a part of that, such as a reduce-scatter.
#pragma once

#include <stdexcept>
#include <vector>

#include "core/interface.h"
#include "device/device.h"

namespace synclab {

class AllReduce : public Interface {
 public:
  // With none under way, on data that the device has finished writing. All members start the same
  // operations in the same order.
  virtual void start(const Buffer& data) = 0;

  // As start(), but behind any that are under way, so that it need not wait for their last
  // messages. False if it cannot be, which all members find alike.
  virtual bool follow(const Buffer& /*data*/) { return false; }

  // Moves on. True once for each operation that is done, in their order, and when there is none.
  virtual bool advance() = 0;

  // True if the device alone carries an operation out, as with NCCL. Otherwise the host has to post
  // its messages, and so has to see that the data is ready.
  virtual bool is_stream_ordered() const { return false; }

  // If it is: queues an operation behind `ready` and behind all earlier ones, and returns its end.
  // Ranks must queue the operations of all their groups in one order. advance() reports failures.
  virtual Event enqueue(const Buffer& /*data*/, Event /*ready*/) {
    throw std::logic_error("this collective is not stream-ordered");
  }

  virtual const char* operation() const { return "all-reduce"; }

  // The algorithm of the latest operation, for one that picks among several.
  virtual const char* choice() const { return nullptr; }

  // The elements whose sums a reduce-scatter leaves on this rank, and which it gives to an
  // all-gather or a broadcast.
  virtual std::vector<Range> owned(const Buffer& /*data*/) const { return {}; }

  // False if the data bypasses the Transport, whose counts then say nothing about it.
  virtual bool is_counted() const { return true; }
};

}  // namespace synclab
