// Matrix products by cuBLAS on one stream. The library is large, and is loaded only when needed.
#pragma once

#include <cublas_v2.h>

#include "core/shared_library.h"
#include "device/product.h"

namespace synclab::cuda {

class Blas {
 public:
  // With `uses_tf32`, products of fp32 round their inputs to that.
  Blas(cudaStream_t stream, bool uses_tf32);
  ~Blas();
  Blas(const Blas&) = delete;
  Blas& operator=(const Blas&) = delete;

  // Of a product with no empty dimension.
  void run(const Product& product);

 private:
  // cuBLAS overloads this name in C++, so its type is spelt out.
  using GemmFunction = cublasStatus_t(cublasHandle_t, cublasOperation_t, cublasOperation_t, int,
                                      int, int, const void*, const void*, cudaDataType, int,
                                      long long, const void*, cudaDataType, int, long long,
                                      const void*, void*, cudaDataType, int, long long, int,
                                      cublasComputeType_t, cublasGemmAlgo_t);

  void check_blas(cublasStatus_t status, const char* call) const;

  SharedLibrary library_;
  decltype(&cublasGetStatusString) status_string_ = library_.function("cublasGetStatusString");
  decltype(&cublasCreate_v2) create_ = library_.function("cublasCreate_v2");
  decltype(&cublasDestroy_v2) destroy_ = library_.function("cublasDestroy_v2");
  decltype(&cublasSetStream_v2) set_stream_ = library_.function("cublasSetStream_v2");
  decltype(&cublasSetMathMode) set_math_mode_ = library_.function("cublasSetMathMode");
  GemmFunction* gemm_ = library_.function("cublasGemmStridedBatchedEx");

  bool uses_tf32_;
  cublasHandle_t handle_ = nullptr;
};

}  // namespace synclab::cuda
