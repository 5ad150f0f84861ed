// A strict stand-in for the CUDA runtime, cuBLAS and NCCL, on which the product's own CUDA code
// runs without a GPU. README.md gives each rule with the part of NVIDIA's manuals behind it.
//
// What CUDA reports as an error, it reports likewise. What CUDA leaves undefined ends the process.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <functional>
#include <random>
#include <string_view>

namespace standin {

struct Settings {
  uint64_t seed = 1;
  int gpus = 1;
  int64_t memory_bytes = int64_t{8} << 30;  // of each
  int major = 9;
  std::function<double()> now_s;  // for events; by default the real clock
  int nccl_version = 22809;

  // Says whether a watchdog would end a call that blocked now. A launch may, once queues are full.
  std::function<bool()> is_guarded{};
};

// At first from STANDIN_SEED, STANDIN_GPUS and STANDIN_MEMORY.
const Settings& settings();
void configure(const Settings& settings);

// Where the bytes of device memory really lie, as a network card would reach them: at once, and
// in no stream's order. Ends the process unless all of them are inside one allocation.
void* behind(const void* device_pointer, size_t bytes);

// All that this process has copied from device memory to the host's.
int64_t bytes_to_host();

// How often memory was freed while one of NCCL's kernels, not aborted, had still to run. On a GPU
// that call waits for the kernel, and so for all its peers.
int64_t& frees_behind_nccl();

// ---- Between the stand-in's own files

[[noreturn]] void violation(std::string_view what);
std::mt19937_64& chance();
int current_gpu();

bool is_device_pointer(const void* pointer);

// Whether this GPU allocated it, or has mapped it.
bool is_reachable_from(int gpu, const void* pointer);

// `run` is called once all earlier work of the stream is done and `can_run`, if given, says yes.
cudaError_t enqueue(cudaStream_t stream, std::function<void()> run,
                    std::function<bool()> can_run = {});
void finish_all_work();
bool nccl_is_busy();

// Calls `thread` for every thread of the grid, with threadIdx and the others set.
void run_grid(dim3 grid, dim3 block, const std::function<void()>& thread);

}  // namespace standin
