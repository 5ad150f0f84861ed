// The CUDA calls that can block for ever if a stream is stuck behind a peer that has stopped: a
// launch once the driver's queue is full, and any call that allocates or frees.
#pragma once

#include <cuda_runtime_api.h>

#include <exception>
#include <functional>
#include <utility>
#include <vector>

#include "core/interface.h"
#include "device/gpu.h"

namespace synclab::cuda {

class DriverCalls : public Interface {
 public:
  using Free = cudaError_t (*)(void*);

  explicit DriverCalls(GpuOptions::Guard guard) : guard_(std::move(guard)) {}
  ~DriverCalls() override {
    for (const auto& [function, start] : postponed_) function(start);
  }

  template <class Call>
  auto guarded(Call call) const {
    decltype(call()) result{};
    const auto keep = [&] { result = call(); };
    guard_ ? guard_(keep) : keep();
    return result;
  }

  // After an error, ncclCommAbort must come first, so the memory stays as long as the device.
  void free(Free function, void* start) {
    if (std::uncaught_exceptions() > 0) {
      postponed_.emplace_back(function, start);
    } else {
      guarded([&] { return function(start); });
    }
  }

 private:
  GpuOptions::Guard guard_;
  std::vector<std::pair<Free, void*>> postponed_;
};

}  // namespace synclab::cuda
