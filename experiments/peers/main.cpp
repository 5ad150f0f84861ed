// synclab with one more backend for `bench`: the bare loop, which is the limit for two ranks on one
// host. Each sums its half of both buffers and writes the sum to both, between two handshakes.
#include <atomic>

#include "core/error.h"
#include "experiments/program.h"
#include "train/all_reduce_sync.h"

namespace synclab {
namespace {

class BareLoop final : public AllReduce {
 public:
  explicit BareLoop(Transport& transport)
      : transport_(transport),
        peer_(1 - transport.rank()),
        flag_(transport.allocate(16, ElementType::i32)) {
    if (transport.size() != 2 || !transport.maps(peer_)) {
      refuse("--sync bare needs exactly 2 ranks that map each other's memory");
    }
  }

  void start(const Buffer& data) override {
    const Buffer half = data.slice(Range{0, data.count}.part(transport_.rank(), 2));
    shake_hands();
    sum_into_both(half.floats(), transport_.counterpart(peer_, half).floats(), half.count);
    shake_hands();
  }

  bool advance() override { return true; }
  bool is_counted() const override { return false; }

 private:
  static void sum_into_both(float* __restrict mine, float* __restrict theirs, int64_t count) {
    for (int64_t i = 0; i < count; ++i) mine[i] = theirs[i] = mine[i] + theirs[i];
  }

  void shake_hands() {
    std::atomic_ref(*flag_.integers()).store(++handshakes_, std::memory_order_release);
    const std::atomic_ref theirs(*transport_.counterpart(peer_, flag_).integers());
    Context& context = transport_.context();
    for (Patience patience; theirs.load(std::memory_order_acquire) < handshakes_;) {
      if (!context.idle(patience)) context.time_out("the bare loop");
    }
  }

  Transport& transport_;
  int peer_;
  Buffer flag_;
  int32_t handshakes_ = 0;
};

std::unique_ptr<GradientSync> make_bare(const BackendSite& site, SyncSetup setup) {
  return std::make_unique<AllReduceSync>(site.transport, std::move(setup),
                                         std::make_unique<BareLoop>(site.transport));
}

}  // namespace
}  // namespace synclab

int main(int argc, char** argv) {
  synclab::Backends backends = synclab::standard_backends();
  backends.push_back({"bare", "one pass over both ranks' memory: the limit", synclab::make_bare});
  return synclab::run_program(argc, argv, backends);
}
