#include "sim/fiber.h"

#include <boost/context/protected_fixedsize_stack.hpp>
#include <utility>

// The sanitizers' interfaces. Without their runtimes these are null.
// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" {
[[gnu::weak]] void __sanitizer_start_switch_fiber(void** saved, const void* bottom, size_t bytes);
[[gnu::weak]] void __sanitizer_finish_switch_fiber(void* saved, const void** bottom, size_t* bytes);
[[gnu::weak]] void __asan_unpoison_memory_region(const void* start, size_t bytes);
[[gnu::weak]] void* __tsan_get_current_fiber();
[[gnu::weak]] void* __tsan_create_fiber(unsigned flags);
[[gnu::weak]] void __tsan_destroy_fiber(void* fiber);
[[gnu::weak]] void __tsan_switch_to_fiber(void* fiber, unsigned flags);
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

namespace synclab::sim {
namespace {

namespace context = boost::context;

constexpr size_t kStackBytes = 1 << 20;

struct Cancelled {};  // no std::exception, so that a body does not catch it

// Before a switch to the given stack. A null `saved` says that this one is left for good.
void leaving(void** saved, const void* bottom, size_t bytes) {
  if (__sanitizer_start_switch_fiber) __sanitizer_start_switch_fiber(saved, bottom, bytes);
}

// After a switch. Tells which stack was left.
void arrived(void* saved, const void** bottom, size_t* bytes) {
  if (__sanitizer_finish_switch_fiber) __sanitizer_finish_switch_fiber(saved, bottom, bytes);
}

// While it lives, ThreadSanitizer takes this thread for the given fiber, if there is one. Inlined,
// so that no call of its own begins in one and ends in the other.
class AsThread {
 public:
  [[gnu::always_inline]] explicit AsThread(void* fiber) {
    if (fiber == nullptr) return;
    before_ = __tsan_get_current_fiber();
    __tsan_switch_to_fiber(fiber, 0);
  }
  [[gnu::always_inline]] ~AsThread() {
    if (before_ != nullptr) __tsan_switch_to_fiber(before_, 0);
  }
  AsThread(const AsThread&) = delete;
  AsThread& operator=(const AsThread&) = delete;

 private:
  void* before_ = nullptr;
};

}  // namespace

Fiber::Fiber(std::function<void()> body) {
  context::protected_fixedsize_stack allocator(kStackBytes);
  const context::stack_context stack = allocator.allocate();
  own_stack_ = {static_cast<char*>(stack.sp) - stack.size, stack.size};
  if (__tsan_create_fiber) own_thread_ = __tsan_create_fiber(0);
  const AsThread as_thread(own_thread_);  // Boost enters the new stack once, to set it up
  self_ = context::fiber(std::allocator_arg, context::preallocated(stack.sp, stack.size, stack),
                         allocator, [this, body = std::move(body)](context::fiber&& caller) {
                           arrived(nullptr, &callers_stack_.bottom, &callers_stack_.bytes);
                           caller_ = std::move(caller);
                           try {
                             if (!is_cancelled_) body();
                           } catch (const Cancelled&) {
                             // The body's destructors have run, which is all that was wanted.
                           }
                           leaving(nullptr, callers_stack_.bottom, callers_stack_.bytes);
                           return std::move(caller_);
                         });
}

Fiber::~Fiber() {
  is_cancelled_ = true;
  while (self_) resume();
  // The first frames never return, and their guards would outlive the stack.
  if (__asan_unpoison_memory_region) {
    __asan_unpoison_memory_region(own_stack_.bottom, own_stack_.bytes);
  }
  if (own_thread_ != nullptr) __tsan_destroy_fiber(own_thread_);
}

void Fiber::resume() {
  void* saved = nullptr;
  const AsThread as_thread(own_thread_);
  leaving(&saved, own_stack_.bottom, own_stack_.bytes);
  self_ = std::move(self_).resume();
  arrived(saved, nullptr, nullptr);
}

void Fiber::pause() {
  void* saved = nullptr;
  leaving(&saved, callers_stack_.bottom, callers_stack_.bytes);
  caller_ = std::move(caller_).resume();
  arrived(saved, &callers_stack_.bottom, &callers_stack_.bytes);
  if (is_cancelled_) throw Cancelled();
}

}  // namespace synclab::sim
