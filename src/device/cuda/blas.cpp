#include "device/cuda/blas.h"

#include <limits>

#include "device/cuda/check.h"
#include "device/cuda/kernels.h"

namespace synclab::cuda {
namespace {

int as_int(int64_t size) {
  if (size > std::numeric_limits<int>::max()) {
    fail("a matrix product has a side of {}, more than cuBLAS takes; raise --micro-batches", size);
  }
  return static_cast<int>(size);
}

cublasOperation_t operation_on(const Operand& operand) {
  return operand.transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
}

}  // namespace

Blas::Blas(Device& device, cudaStream_t stream, Precision precision)
    : library_(fmt::format("libcublas.so.{}", CUBLAS_VER_MAJOR),
               "put the CUDA Toolkit's libraries on LD_LIBRARY_PATH, or use --device cpu"),
      device_(device),
      stream_(stream),
      precision_(precision) {
  check_blas(create_(&handle_), "cublasCreate");
  check_blas(set_stream_(handle_, stream), "cublasSetStream");
}

Blas::~Blas() { destroy_(handle_); }

// cuBLAS is column-major, and there a row-major matrix is its transpose. So it is asked for
// C^T = B^T A^T, with the operands swapped.
void Blas::run(const Gemm& product) {
  const auto& [a, b, c, m, n, k, batch, accumulate] = product;
  const cudaDataType input = precision_ == Precision::bf16 ? CUDA_R_16BF : CUDA_R_32F;
  const void* left = as_input(b.data, batch * k * n, rounded_b_);
  const void* right = as_input(a.data, batch * m * k, rounded_a_);
  const float alpha = 1;
  const float beta = accumulate ? 1 : 0;
  check_blas(
      gemm_(handle_, operation_on(b), operation_on(a), as_int(n), as_int(m), as_int(k), &alpha,
            left, input, as_int(b.transposed ? k : n), k * n,   //
            right, input, as_int(a.transposed ? m : k), m * k,  //
            &beta, c, CUDA_R_32F, as_int(n), m * n, as_int(batch),
            precision_ == Precision::tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F,
            CUBLAS_GEMM_DEFAULT),
      "cublasGemmStridedBatchedEx");
}

// cuBLAS's own mode for this only *allows* it to use bf16, so the inputs are rounded here.
const void* Blas::as_input(const float* data, int64_t count, Allocation& rounded) {
  if (precision_ != Precision::bf16) return data;
  if (const int64_t bytes = 2 * count; rounded.count < bytes) {
    outgrown_.push_back(rounded);
    rounded = device_.allocate(bytes, ElementType::byte);
  }
  check(launch(stream_, kernels::Encode<kernels::Bf16>{data, rounded.as<kernels::Bf16>(), count}),
        "a kernel launch");
  return rounded.data();
}

void Blas::check_blas(cublasStatus_t status, const char* call) const {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  fail("{} failed: {}; the GPU may be out of memory, so lower --batch or --seq", call,
       status_string_(status));
}

}  // namespace synclab::cuda
