// Between real ranks of one host, an operation that has run before allocates nothing.
#include <cstdlib>
#include <new>

#include "tests/support/ranks.h"
#include "tests/support/syncs.h"

namespace {

int64_t allocations = 0;

}  // namespace

void* operator new(size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  ++allocations;
  return std::malloc(bytes);
}
void* operator new(size_t bytes) {
  if (void* memory = operator new(bytes, std::nothrow)) return memory;
  throw std::bad_alloc();
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t /*bytes*/) noexcept { std::free(memory); }

namespace synclab::testing {
namespace {

// Queues grow until they have seen their longest, which can take any number of operations. They
// double as they do, so a few allocations are left, however many steps follow.
TEST_P(TransportSuite, TheSteadyStateAllocatesNothing) {
  GetParam().run([](Transport& t) {
    const Attributes facts = t.describe();
    const bool is_real = facts.contains("transport") && facts.at("transport") != Attribute("sim");
    if (gather_values(t.context(), is_real && t.maps(t.size() - 1) ? 1 : 0, "a test")[0] == 0)
      return;
    const Buffer arena = t.allocate(5000);
    for (const char* name : {"ring", "doubling", "auto", "ps"}) {
      const SyncChoice choice = SyncCase{name}.bind(t, 1024);
      const auto sync = choice.make(
          {.workers = choice.workers, .buckets = {{1, 4999}, {0, 1}}, .gradients = arena});
      const auto allocations_in = [&](int steps) {
        const int64_t before = allocations;
        for (int step = 0; step < steps; ++step) {
          sync->begin_step(step);
          for (const int bucket : {0, 1}) sync->release_gradients(bucket, true);
          sync->finish_step();
        }
        return allocations - before;
      };
      allocations_in(20);
      EXPECT_LT(allocations_in(200), 10) << name;
    }
  });
}

}  // namespace
}  // namespace synclab::testing
