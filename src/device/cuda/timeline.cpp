#include "device/cuda/timeline.h"

#include <stdexcept>

namespace synclab::cuda {

Timeline::Timeline(bool urgent) {
  int least = 0;
  int greatest = 0;
  check(cudaDeviceGetStreamPriorityRange(&least, &greatest), "cudaDeviceGetStreamPriorityRange");
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, urgent ? greatest : least),
        "cudaStreamCreateWithPriority");
  stream_.reset(stream);
}

int64_t Timeline::displaced_next() const {
  return std::ssize(events_) < (oldest() < needed_from_ ? kLeastKept : kMostKept) ? 0 : oldest();
}

int64_t Timeline::record() {
  if (displaced_next() == 0) {
    cudaEvent_t created = nullptr;
    check(cudaEventCreate(&created), "cudaEventCreate");
    events_.emplace_back(created);
  } else {
    events_.push_back(std::move(events_.front()));
    events_.pop_front();
  }
  check(cudaEventRecord(event(++recorded_), stream()), "cudaEventRecord");
  return recorded_;
}

// A stream runs in order, so one event vouches for all before it.
bool Timeline::reached(int64_t number) {
  if (number <= reached_) return true;
  const cudaError_t status = cudaEventQuery(event(number));
  if (status == cudaErrorNotReady) return false;
  check(status, "cudaEventQuery");
  reached_ = number;
  return true;
}

cudaEvent_t Timeline::event(int64_t number) const {
  if (number < oldest()) throw std::logic_error("an event is no longer kept");
  return events_[number - oldest()].get();
}

}  // namespace synclab::cuda
