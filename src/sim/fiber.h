// A function with a stack of its own, which can pause. Its switches are announced to the
// sanitizers, which would otherwise take the other stacks for wild memory, or mix up their calls.
#pragma once

#include <boost/context/fiber.hpp>
#include <functional>

#include "core/interface.h"

namespace synclab::sim {

class Fiber : public Interface {
 public:
  // `body` begins at the first resume(), and must let no std::exception out.
  explicit Fiber(std::function<void()> body);

  // Unwinds a body that has paused.
  ~Fiber() override;

  void resume();  // from outside: runs the body until it pauses or returns
  void pause();   // from the body

 private:
  struct Stack {
    const void* bottom = nullptr;
    size_t bytes = 0;
  };

  boost::context::fiber self_;
  boost::context::fiber caller_;
  Stack own_stack_;
  Stack callers_stack_;
  void* own_thread_ = nullptr;  // as ThreadSanitizer knows this fiber
  bool is_cancelled_ = false;
};

}  // namespace synclab::sim
