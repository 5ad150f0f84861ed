// What lets a C++ compiler build CUDA device code for the stand-in.
#pragma once

#include <array>
#include <bit>
#include <cstring>

#include "tests/cuda/standin/standin.h"

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
#undef __global__
#undef __grid_constant__
#undef __launch_bounds__
#undef __shared__
#define __global__
#define __grid_constant__
#define __launch_bounds__(...)
#define __shared__ static  // one block runs at a time

inline uint3 threadIdx;
inline uint3 blockIdx;
inline dim3 blockDim;
inline dim3 gridDim;

void __syncthreads();
float __shfl_xor_sync(unsigned mask, float value, int distance);

inline int __shfl_xor_sync(unsigned mask, int value, int distance) {
  return std::bit_cast<int>(__shfl_xor_sync(mask, std::bit_cast<float>(value), distance));
}

template <class Vector>
void __stwb(Vector* to, Vector value) {
  if (reinterpret_cast<uintptr_t>(to) % sizeof value != 0) standin::violation("a misaligned store");
  *to = value;
}

namespace standin {

// Checks the launch's limits, and points the device pointers among its words at the real bytes.
cudaError_t prepare_launch(dim3 grid, dim3 block, void* argument, size_t bytes);

}  // namespace standin

template <class Argument>
cudaError_t cudaLaunchKernel(void (*kernel)(Argument), dim3 grid, dim3 block, void** arguments,
                             size_t /*shared_bytes*/, cudaStream_t stream) {
  Argument argument = *static_cast<Argument*>(arguments[0]);
#if __has_builtin(__builtin_clear_padding)
  __builtin_clear_padding(&argument);  // it could pass for a pointer
#endif
  const cudaError_t status = standin::prepare_launch(grid, block, &argument, sizeof argument);
  if (status != cudaSuccess) return status;
  return standin::enqueue(stream,
                          [=] { standin::run_grid(grid, block, [&] { kernel(argument); }); });
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)
