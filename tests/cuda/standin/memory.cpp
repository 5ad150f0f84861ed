// Device memory. Its addresses lie in a range that is never mapped, so the host faults on touching
// them. The bytes lie a fixed distance above, between unmapped pages, in a file that other
// processes can map for IPC.
#include <fcntl.h>
#include <sys/mman.h>

#include <cstdlib>
#include <cstring>
#include <map>
#include <string>

#include "core/descriptor.h"
#include "core/range.h"
#include "tests/cuda/standin/standin.h"

namespace standin {
namespace {

constexpr int64_t kSpan = int64_t{1} << 39;
constexpr int64_t kPage = 64 << 10;  // a multiple of every system's
constexpr int64_t kAlignment = 256;

// Also what an IPC handle holds.
struct Block {
  int process;
  int file;
  int64_t file_offset;
  int64_t bytes;
  int gpu;
  bool imported;

  int64_t mapped_bytes() const { return synclab::round_up(bytes, kPage); }

  // As near to the guard page behind it as its alignment allows.
  int64_t lead() const { return mapped_bytes() - synclab::round_up(bytes, kAlignment); }
};

struct Pool {
  char* start = static_cast<char*>(
      ::mmap(nullptr, 2 * kSpan, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  synclab::Descriptor file{::memfd_create("standin", 0)};
  int64_t used = kPage;
  int64_t bytes_to_host = 0;
  std::map<const char*, Block> blocks;
  std::map<int, int64_t> taken;  // by GPU

  Pool() {
    if (start == MAP_FAILED || ::ftruncate(file.get(), kSpan) != 0)
      violation("cannot reserve its memory");
  }

  void* place(const Block& block, int from_file) {
    char* page = start + used;
    used += block.mapped_bytes() + kPage;
    if (used > kSpan ||
        ::mmap(page + kSpan, block.mapped_bytes(), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED,
               from_file, block.file_offset) == MAP_FAILED) {
      violation("cannot map its memory");
    }
    blocks[page + block.lead()] = block;
    return page + block.lead();
  }

  void remove(void* pointer) {
    finish_all_work();
    const Block block = blocks.extract(static_cast<char*>(pointer)).mapped();
    static_cast<void>(::mmap(static_cast<char*>(pointer) - block.lead() + kSpan,
                             block.mapped_bytes(), PROT_NONE,
                             MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0));
  }

  const Block* starting_at(const void* pointer) const {
    const auto found = blocks.find(static_cast<const char*>(pointer));
    return found == blocks.end() ? nullptr : &found->second;
  }

  const Block* group(const void* pointer, size_t bytes) const {
    auto found = blocks.upper_bound(static_cast<const char*>(pointer));
    if (found-- == blocks.begin()) return nullptr;
    const bool inside =
        static_cast<const char*>(pointer) + bytes <= found->first + found->second.bytes;
    return inside ? &found->second : nullptr;
  }
};

Pool& pool() {
  static Pool instance;
  return instance;
}

// Null for device memory that does not hold that many bytes.
void* bytes_at(const void* pointer, size_t bytes) {
  if (!is_device_pointer(pointer)) return const_cast<void*>(pointer);
  return pool().group(pointer, bytes) == nullptr ? nullptr : behind(pointer, bytes);
}

}  // namespace

int64_t bytes_to_host() { return pool().bytes_to_host; }

bool is_device_pointer(const void* pointer) {
  return pointer >= pool().start && pointer < pool().start + kSpan;
}

bool is_reachable_from(int gpu, const void* pointer) {
  const Block* block = pool().group(pointer, 0);
  return block != nullptr && block->gpu == gpu;
}

void* behind(const void* device_pointer, size_t bytes) {
  if (!is_device_pointer(device_pointer)) violation("a host pointer stands for device memory");
  if (pool().group(device_pointer, bytes) == nullptr) violation("an access outside any allocation");
  return const_cast<char*>(static_cast<const char*>(device_pointer)) + kSpan;
}

}  // namespace standin

using standin::Block;
using standin::pool;

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
cudaError_t cudaMalloc(void** pointer, size_t size) {
  const auto bytes = static_cast<int64_t>(size);
  int64_t& taken = pool().taken[standin::current_gpu()];
  if (bytes > standin::settings().memory_bytes - taken) return cudaErrorMemoryAllocation;
  *pointer = nullptr;
  if (bytes == 0) return cudaSuccess;
  taken += bytes;
  const int file = pool().file.get();
  *pointer =
      pool().place({::getpid(), file, pool().used, bytes, standin::current_gpu(), false}, file);
  std::memset(standin::behind(*pointer, size), 0xff, size);  // NaN
  return cudaSuccess;
}

cudaError_t cudaFree(void* pointer) {
  if (pointer == nullptr) return cudaSuccess;
  const Block* found = pool().starting_at(pointer);
  if (found == nullptr || found->imported) return cudaErrorInvalidValue;
  standin::frees_behind_nccl() += standin::nccl_is_busy() ? 1 : 0;
  const Block block = *found;
  pool().remove(pointer);
  pool().taken[block.gpu] -= block.bytes;
  // An importer that still maps it would now read zeros, and no longer the right values.
  ::fallocate(block.file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, block.file_offset,
              block.mapped_bytes());
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  *total = standin::settings().memory_bytes;
  *free = *total - pool().taken[standin::current_gpu()];
  return cudaSuccess;
}

cudaError_t cudaMallocHost(void** pointer, size_t size) {
  *pointer = std::memset(new char[size], 0xff, size);
  return cudaSuccess;
}

cudaError_t cudaFreeHost(void* pointer) {
  standin::finish_all_work();
  standin::frees_behind_nccl() += standin::nccl_is_busy() ? 1 : 0;
  delete[] static_cast<char*>(pointer);
  return cudaSuccess;
}

cudaError_t cudaIpcGetMemHandle(cudaIpcMemHandle_t* handle, void* pointer) {
  const Block* block = pool().starting_at(pointer);
  if (block == nullptr || block->imported) return cudaErrorInvalidValue;
  static_assert(sizeof(Block) <= sizeof handle->reserved);
  std::memcpy(handle->reserved, block, sizeof(Block));
  return cudaSuccess;
}

cudaError_t cudaIpcOpenMemHandle(void** pointer, cudaIpcMemHandle_t handle, unsigned flags) {
  if (flags != cudaIpcMemLazyEnablePeerAccess) return cudaErrorInvalidValue;
  if (std::getenv("STANDIN_ISOLATED") != nullptr) return cudaErrorInvalidValue;
  Block block{};
  std::memcpy(&block, handle.reserved, sizeof block);
  const std::string path =
      "/proc/" + std::to_string(block.process) + "/fd/" + std::to_string(block.file);
  const synclab::Descriptor file(::open(path.c_str(), O_RDWR));
  if (!file) return cudaErrorInvalidResourceHandle;
  block.gpu = standin::current_gpu();
  block.imported = true;
  *pointer = pool().place(block, file.get());
  return cudaSuccess;
}

cudaError_t cudaIpcCloseMemHandle(void* pointer) {
  const Block* block = pool().starting_at(pointer);
  if (block == nullptr || !block->imported) return cudaErrorInvalidValue;
  pool().remove(pointer);
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  if (kind != cudaMemcpyDefault) standin::violation("only cudaMemcpyDefault is stood in for");
  auto* target = static_cast<char*>(standin::bytes_at(to, bytes));
  const auto* source = static_cast<char*>(standin::bytes_at(from, bytes));
  if (target == nullptr || source == nullptr) return cudaErrorInvalidValue;
  if (target < source + bytes && source < target + bytes)
    standin::violation("a copy overlaps itself");
  if (standin::is_device_pointer(from) && !standin::is_device_pointer(to))
    pool().bytes_to_host += static_cast<int64_t>(bytes);
  return standin::enqueue(stream, [=] { std::memcpy(target, source, bytes); });
}

cudaError_t cudaMemsetAsync(void* pointer, int value, size_t bytes, cudaStream_t stream) {
  void* target = standin::is_device_pointer(pointer) ? standin::bytes_at(pointer, bytes) : nullptr;
  if (target == nullptr) return cudaErrorInvalidValue;
  return standin::enqueue(stream, [=] { std::memset(target, value, bytes); });
}

cudaError_t cudaMemset2DAsync(void* pointer, size_t pitch, int value, size_t width, size_t height,
                              cudaStream_t stream) {
  cudaError_t status = width <= pitch ? cudaSuccess : cudaErrorInvalidValue;
  for (size_t row = 0; status == cudaSuccess && row < height; ++row)
    status = cudaMemsetAsync(static_cast<char*>(pointer) + row * pitch, value, width, stream);
  return status;
}
// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
