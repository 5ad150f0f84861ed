#include "device/cuda/kernels.h"

#include <algorithm>

#include "device/cuda/team.h"

namespace synclab::cuda {
namespace {

// Enough to fill any GPU many times over; past that, each block takes several items.
constexpr int64_t kMostBlocks = 1 << 16;

// A kernel over a flat array has few items of many elements. The others have many short rows.
template <class Body>
constexpr int kThreads = requires(Body body) {
  body.count;
}
? 256 : kWarp;

// As a grid constant, the body's arrays of pointers are indexed in place, without a local copy.
template <class Body>
__global__ void __launch_bounds__(kThreads<Body>) run_items(const __grid_constant__ Body body) {
  for (int64_t item = blockIdx.x; item < body.items(); item += gridDim.x) {
    body(Team<kThreads<Body>>{}, item);
  }
}

template <class Body>
cudaError_t launch_body(cudaStream_t stream, Body body) {
  if (body.items() == 0) return cudaSuccess;  // an empty grid is an error
  const dim3 grid(static_cast<unsigned>(std::min(body.items(), kMostBlocks)));
  void* argument = &body;
  return cudaLaunchKernel(run_items<Body>, grid, dim3(kThreads<Body>), &argument, 0, stream);
}

}  // namespace

cudaError_t launch(cudaStream_t stream, const Kernel& kernel) {
  return std::visit([&](const auto& body) { return launch_body(stream, body); }, kernel);
}

}  // namespace synclab::cuda
