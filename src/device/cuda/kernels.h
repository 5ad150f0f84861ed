// Launches on a GPU. This is all that nvcc compiles.
#pragma once

#include <cuda_runtime_api.h>

#include "device/kernel.h"

namespace synclab::cuda {

cudaError_t launch(cudaStream_t stream, const Kernel& kernel);

}  // namespace synclab::cuda
