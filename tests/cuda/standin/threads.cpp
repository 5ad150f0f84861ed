// A grid's threads, as fibers. Blocks run in a seeded order. So do the warps of a block between its
// barriers and the lanes of a warp between its shuffles, each as far as it can get alone, which
// shows up a missing barrier.
#include <algorithm>
#include <boost/context/fiber.hpp>
#include <numeric>
#include <span>
#include <vector>

#include "tests/cuda/standin/device_code.h"

namespace standin {
namespace {

namespace context = boost::context;

constexpr unsigned kWarp = 32;
constexpr unsigned kMostThreads = 1024;

enum class Stop { finished, barrier, shuffle };

struct Thread {
  context::fiber self;
  context::fiber scheduler;
  Stop stop = Stop::finished;
  float offered = 0;
  float taken = 0;
  int distance = 0;

  void pause(Stop why) {
    stop = why;
    scheduler = std::move(scheduler).resume();
  }
};

// The fibers are made once and never end.
struct Block {
  std::array<Thread, kMostThreads> threads;
  const std::function<void()>* body = nullptr;

  void resume(unsigned index) {
    Thread& thread = threads[index];
    if (!thread.self) {
      thread.self = context::fiber([this, &thread](context::fiber&& scheduler) -> context::fiber {
        thread.scheduler = std::move(scheduler);
        while (true) {
          (*body)();
          thread.pause(Stop::finished);
        }
      });
    }
    threadIdx = {index, 0, 0};
    thread.self = std::move(thread.self).resume();
  }

  Stop run_warp(unsigned warp, unsigned lanes) {
    const std::span mine(&threads[warp * kWarp], lanes);
    while (true) {
      const auto order = static_cast<unsigned>(chance()() % kWarp);
      for (unsigned i = 0; i < kWarp; ++i) {
        if ((i ^ order) < lanes) resume(warp * kWarp + (i ^ order));
      }
      const Stop stop = mine[0].stop;
      if (std::ranges::count(mine, stop, &Thread::stop) != lanes)
        violation("a warp's lanes wait at different points");
      if (stop != Stop::shuffle) return stop;
      if (lanes != kWarp) violation("a shuffle names lanes that do not exist");
      for (unsigned i = 0; i < kWarp; ++i)
        mine[i].taken = mine[(i ^ mine[i].distance) % kWarp].offered;
    }
  }

  void run(unsigned count) {
    std::vector<unsigned> warps((count + kWarp - 1) / kWarp);
    std::iota(warps.begin(), warps.end(), 0);
    for (size_t finished = 0; finished == 0;) {
      std::ranges::shuffle(warps, chance());
      for (const unsigned warp : warps) {
        finished += run_warp(warp, std::min(kWarp, count - warp * kWarp)) == Stop::finished ? 1 : 0;
      }
      if (finished % warps.size() != 0) violation("only some warps reach a barrier");
    }
  }
};

Block& the_block() {
  static auto* const block = new Block;
  return *block;
}

// No count, offset or pair of ordinary floats is of this size.
bool looks_like_a_pointer(uint64_t word) { return word >> 40 != 0 && word >> 48 == 0; }

}  // namespace

cudaError_t prepare_launch(dim3 grid, dim3 block, void* argument, size_t bytes) {
  if (grid.x == 0 || grid.x > 0x7fffffff || block.x == 0 || block.x > kMostThreads) {
    return cudaErrorInvalidConfiguration;
  }
  if (grid.y * grid.z * block.y * block.z != 1)
    violation("only grids of one dimension are stood in for");
  if (bytes > 4096) violation("a kernel's arguments are larger than 4 KiB");
  for (size_t at = 0; at + sizeof(void*) <= bytes; at += sizeof(void*)) {
    void* pointer = nullptr;
    std::memcpy(&pointer, static_cast<char*>(argument) + at, sizeof pointer);
    if (!looks_like_a_pointer(reinterpret_cast<uintptr_t>(pointer))) continue;
    void* real = behind(pointer, 0);
    if (!is_reachable_from(current_gpu(), pointer))
      violation("a kernel is given another GPU's memory");
    std::memcpy(static_cast<char*>(argument) + at, &real, sizeof real);
  }
  return cudaSuccess;
}

void run_grid(dim3 grid, dim3 block, const std::function<void()>& thread) {
  std::vector<unsigned> order(grid.x);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, chance());
  the_block().body = &thread;
  gridDim = grid;
  blockDim = block;
  for (const unsigned index : order) {
    blockIdx = {index, 0, 0};
    the_block().run(block.x);
  }
}

}  // namespace standin

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
void __syncthreads() { standin::the_block().threads[threadIdx.x].pause(standin::Stop::barrier); }

float __shfl_xor_sync(unsigned mask, float value, int distance) {
  if (mask != 0xffffffff) standin::violation("only shuffles of whole warps are stood in for");
  standin::Thread& thread = standin::the_block().threads[threadIdx.x];
  thread.offered = value;
  thread.distance = distance;
  thread.pause(standin::Stop::shuffle);
  return thread.taken;
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)
