// An all-reduce through servers that only sum. Every member is a worker, and some or all serve.
#pragma once

#include "comm/all_reduce.h"
#include "ps/synchronous.h"

namespace synclab::ps {

// For buffers of one size. The members need not make it together.
class PushPull final : public AllReduce {
 public:
  PushPull(Transport& transport, const Options& options, int64_t count, int64_t chunk_bytes,
           Channel channel)
      : sync_(transport,
              {.workers = options.placement.workers,
               .buckets = {{0, count}},
               .channel = channel,
               .is_made_by_all = false},
              options, chunk_bytes) {}

  void start(const Buffer& data) override {
    sync_.set_gradients(data);
    sync_.begin_step(Context::kNoStep);
    sync_.release_gradients(0, true);
    is_open_ = true;
  }

  bool advance() override {
    sync_.progress();
    if (sync_.in_flight()) return false;
    if (std::exchange(is_open_, false)) sync_.finish_step();
    return true;
  }

 private:
  Synchronous sync_;
  bool is_open_ = false;
};

}  // namespace synclab::ps
