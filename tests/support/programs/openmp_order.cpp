// ThreadSanitizer cannot see into GCC's OpenMP runtime, and would take every parallel loop for a
// race. Linked with --wrap=GOMP_parallel, this tells it the two orders that hold: a loop's parts
// come after what went before it, and before what follows. Races between the parts are still found.

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" {

void __tsan_acquire(void* address);
void __tsan_release(void* address);
void __real_GOMP_parallel(void (*part)(void*), void* data, unsigned threads, unsigned flags);

void __wrap_GOMP_parallel(void (*part)(void*), void* data, unsigned threads, unsigned flags) {
  struct Loop {
    void (*part)(void*);
    void* data;
  } loop{part, data};
  const auto run_part = [](void* start) {
    __tsan_acquire(start);
    Loop& mine = *static_cast<Loop*>(start);
    mine.part(mine.data);
    __tsan_release(&mine.data);
  };
  __tsan_release(&loop);
  __real_GOMP_parallel(run_part, &loop, threads, flags);
  __tsan_acquire(&loop.data);
}
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)
