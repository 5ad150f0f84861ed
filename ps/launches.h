// Follows a sequence of items through a stream of the device, without ever waiting for it.
#pragma once

#include "device/device.h"

namespace synclab::ps {

class Launches {
 public:
  // Calls launch(item) for the items below `available`, once the batch before them has finished.
  template <class Launch>
  void advance(Device& device, Stream stream, int64_t available, Launch launch) {
    if (finished(device) < launched_ || launched_ >= available) return;
    while (launched_ < available) launch(launched_++);
    event_ = device.record(stream);
  }

  // The device is done with all items below this.
  int64_t finished(Device& device) {
    if (finished_ < launched_ && device.reached(event_)) finished_ = launched_;
    return finished_;
  }

 private:
  int64_t launched_ = 0;
  int64_t finished_ = 0;
  Event event_;
};

}  // namespace synclab::ps
