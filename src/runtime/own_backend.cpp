#include "runtime/own_backend.h"

namespace synclab {

// The linker defines the two ends of a section. Without one they are null.
[[gnu::weak]] extern const OwnBackend* const kFirstOwn __asm__("__start_synclab_backends");
[[gnu::weak]] extern const OwnBackend* const kEndOfOwn __asm__("__stop_synclab_backends");

std::span<const OwnBackend* const> own_backends() { return {&kFirstOwn, &kEndOfOwn}; }

}  // namespace synclab
