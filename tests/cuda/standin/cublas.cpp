// cuBLAS's strided batched product, written from its column-major definition.
#include <cublas_v2.h>

#include <algorithm>
#include <bit>
#include <vector>

#include "device/kernels/wire.h"
#include "tests/cuda/standin/standin.h"

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
struct cublasContext {
  int gpu;
  cudaStream_t stream;
};

namespace {

// op(X) of a batch, rows x columns.
struct Matrices {
  const void* data;
  cudaDataType type;
  bool transposed;
  int64_t rows;
  int64_t columns;
  int64_t leading;
  int64_t stride;

  bool is_valid() const { return leading >= std::max<int64_t>(1, transposed ? columns : rows); }
  int64_t offset(int64_t i, int64_t j) const {
    return transposed ? j + i * leading : i + j * leading;
  }

  // Matrices may lie one after another, or side by side within the leading dimension.
  bool overlap(int batch) const {
    const bool side_by_side = stride >= rows && (batch - 1) * stride + rows <= leading;
    return batch > 1 && stride <= offset(rows - 1, columns - 1) && !side_by_side;
  }

  void locate(int batch) {
    if (!standin::is_reachable_from(standin::current_gpu(), data)) {
      standin::violation("cuBLAS is given memory that is not this GPU's");
    }
    const int64_t count = (batch - 1) * stride + offset(rows - 1, columns - 1) + 1;
    data = standin::behind(data, count * (type == CUDA_R_16BF ? 2 : 4));
  }

  // Dense and column-major. TF32 keeps 10 bits of the mantissa.
  std::vector<float> gather(int index, bool tf32) const {
    std::vector<float> dense(rows * columns);
    for (int64_t j = 0; j < columns; ++j) {
      for (int64_t i = 0; i < rows; ++i) {
        const int64_t at = index * stride + offset(i, j);
        const uint32_t bits = type == CUDA_R_16BF
                                  ? uint32_t{static_cast<const uint16_t*>(data)[at]} << 16
                                  : std::bit_cast<uint32_t>(static_cast<const float*>(data)[at]);
        dense[i + j * rows] = std::bit_cast<float>(tf32 ? (bits + 0x1000) & ~0x1fffU : bits);
      }
    }
    return dense;
  }
};

// With beta = 0, C need not hold numbers.
void multiply(const Matrices& a, const Matrices& b, const Matrices& c, int index, float alpha,
              float beta, bool tf32) {
  const std::vector<float> left = a.gather(index, tf32);
  const std::vector<float> right = b.gather(index, tf32);
  std::vector<float> sums =
      beta == 0 ? std::vector<float>(c.rows * c.columns) : c.gather(index, false);
  for (int64_t j = 0; j < c.columns; ++j) {
    float* column = &sums[j * c.rows];
    for (int64_t i = 0; i < c.rows; ++i) column[i] *= beta;
    for (int64_t p = 0; p < a.columns; ++p) {
      const float factor = alpha * right[p + j * b.rows];
      for (int64_t i = 0; i < c.rows; ++i) column[i] += factor * left[i + p * a.rows];
    }
    using synclab::kernels::Bf16;
    void* all = const_cast<void*>(c.data);
    const int64_t first = index * c.stride + j * c.leading;
    if (c.type == CUDA_R_16BF) {
      std::transform(column, column + c.rows, static_cast<Bf16*>(all) + first,
                     [](float x) { return Bf16::encode(x); });
    } else {
      std::copy_n(column, c.rows, static_cast<float*>(all) + first);
    }
  }
}

}  // namespace

const char* cublasGetStatusString(cublasStatus_t /*status*/) { return "refused by the stand-in"; }

cublasStatus_t cublasCreate_v2(cublasHandle_t* handle) {
  *handle = new cublasContext{standin::current_gpu(), nullptr};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy_v2(cublasHandle_t handle) {
  delete handle;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream_v2(cublasHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetMathMode(cublasHandle_t /*handle*/, cublasMath_t mode) {
  return mode == CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION ? CUBLAS_STATUS_SUCCESS
                                                                  : CUBLAS_STATUS_NOT_SUPPORTED;
}

cublasStatus_t cublasGemmStridedBatchedEx(
    cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b, int m, int n, int k,
    const void* alpha, const void* a_data, cudaDataType a_type, int lda, long long a_stride,
    const void* b_data, cudaDataType b_type, int ldb, long long b_stride, const void* beta,
    void* c_data, cudaDataType c_type, int ldc, long long c_stride, int batch,
    cublasComputeType_t compute, cublasGemmAlgo_t /*algorithm*/) {
  if (handle->gpu != standin::current_gpu())
    standin::violation("a cuBLAS handle is used on another GPU");
  Matrices a{a_data, a_type, op_a != CUBLAS_OP_N, m, k, lda, a_stride};
  Matrices b{b_data, b_type, op_b != CUBLAS_OP_N, k, n, ldb, b_stride};
  Matrices c{c_data, c_type, false, m, n, ldc, c_stride};
  if (std::min({m, n, k, batch}) < 0 || !a.is_valid() || !b.is_valid() || !c.is_valid()) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  const bool tf32 = compute == CUBLAS_COMPUTE_32F_FAST_TF32;
  const bool bf16 = a_type == CUDA_R_16BF && compute == CUBLAS_COMPUTE_32F;
  const bool fp32 = a_type == CUDA_R_32F && (tf32 || compute == CUBLAS_COMPUTE_32F);
  if (a_type != b_type || (c_type != CUDA_R_32F && c_type != a_type) || !(fp32 || bf16))
    return CUBLAS_STATUS_NOT_SUPPORTED;
  if (std::min({m, n, k, batch}) == 0) standin::violation("empty products are not stood in for");
  if (c.overlap(batch)) standin::violation("the results of a batch overlap");

  for (Matrices* matrices : {&a, &b, &c}) matrices->locate(batch);
  const auto run = [=, by = *static_cast<const float*>(alpha),
                    onto = *static_cast<const float*>(beta)] {
    for (int i = 0; i < batch; ++i) multiply(a, b, c, i, by, onto, tf32);
  };
  return standin::enqueue(handle->stream, run) == cudaSuccess ? CUBLAS_STATUS_SUCCESS
                                                              : CUBLAS_STATUS_EXECUTION_FAILED;
}
// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
