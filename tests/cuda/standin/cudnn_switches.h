// How tests make the stand-in's cuDNN misbehave, and see what it has been given to run.
#pragma once

#include <cstdint>

namespace standin {

enum class CudnnFault {
  none,
  missing,        // cudnnCreate cannot load the rest of the library
  old,            // it says that it is version 9.10
  refuses,        // no graph has an engine
  fails,          // both passes fail at execution
  fails_forward,  // only that one does
  fails_backward
};

struct Cudnn {
  CudnnFault fault = CudnnFault::none;

  // Executions that were queued.
  int64_t forward = 0;
  int64_t backward = 0;
  int64_t deterministic = 0;  // of the backward ones

  int64_t plans = 0;  // that were built
};

// To be read and written. The fault is at first STANDIN_CUDNN, such as missing or fails-backward.
Cudnn& cudnn();

// False in a build without cuDNN's headers or its frontend, where the product never calls it.
bool has_cudnn();

}  // namespace standin
