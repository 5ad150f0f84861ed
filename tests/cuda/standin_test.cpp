// The stand-in is only worth something if it really is strict.
#include <cublas_v2.h>
#include <gtest/gtest.h>

#include <set>

#include "tests/cuda/standin/device_code.h"

namespace {

class Standin : public testing::Test {
 protected:
  Standin() {
    GTEST_FLAG_SET(death_test_style, "threadsafe");
    standin::configure({});
    cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, 0);
    cudaMalloc(reinterpret_cast<void**>(&memory), 256);
  }
  ~Standin() override {
    cudaFree(memory);
    cudaStreamDestroy(stream);
  }

  cudaError_t run(void (*kernel)(float*), float* argument, unsigned blocks,
                  unsigned threads) const {
    void* address = &argument;
    const cudaError_t status = cudaLaunchKernel(kernel, blocks, threads, &address, 0, stream);
    standin::finish_all_work();
    return status;
  }

  cudaStream_t stream = nullptr;
  float* memory = nullptr;
};

void write_one_each(float* values) { values[threadIdx.x] = 1; }

void wait_in_some_lanes(float* /*values*/) {
  if (threadIdx.x < 7) __syncthreads();
}

TEST_F(Standin, TheHostFaultsOnDeviceMemory) {
  EXPECT_DEATH(*static_cast<volatile float*>(memory) = 1, "");
}

TEST_F(Standin, AKernelFaultsPastItsAllocation) {
  EXPECT_EQ(run(write_one_each, memory, 1, 64), cudaSuccess);
  EXPECT_DEATH(run(write_one_each, memory, 1, 65), "");
}

TEST_F(Standin, AKernelTakesNoHostPointer) {
  float on_host = 0;
  EXPECT_DEATH(run(write_one_each, &on_host, 1, 1), "host pointer");
}

TEST_F(Standin, LaunchLimitsAndBarriersAreChecked) {
  EXPECT_EQ(run(write_one_each, memory, 0, 1), cudaErrorInvalidConfiguration);
  EXPECT_EQ(run(write_one_each, memory, 1, 1025), cudaErrorInvalidConfiguration);
  EXPECT_DEATH(run(wait_in_some_lanes, memory, 1, 32), "different points");
}

TEST_F(Standin, ACopyPastAnAllocationIsRefused) {
  std::array<char, 257> host{};
  EXPECT_EQ(cudaMemcpyAsync(memory, host.data(), 257, cudaMemcpyDefault, stream),
            cudaErrorInvalidValue);
}

TEST_F(Standin, AShortLeadingDimensionIsRefused) {
  cublasHandle_t handle = nullptr;
  cublasCreate_v2(&handle);
  const float one = 1;
  EXPECT_EQ(
      cublasGemmStridedBatchedEx(handle, CUBLAS_OP_T, CUBLAS_OP_N, 2, 2, 3, &one, memory,
                                 CUDA_R_32F, 2, 0, memory, CUDA_R_32F, 3, 0, &one, memory,
                                 CUDA_R_32F, 2, 0, 1, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT),
      CUBLAS_STATUS_INVALID_VALUE);
  cublasDestroy_v2(handle);
}

TEST_F(Standin, AStreamWaitsForAnEventAsItWasRecordedThen) {
  cudaStream_t other = nullptr;
  cudaEvent_t event = nullptr;
  cudaStreamCreateWithPriority(&other, cudaStreamNonBlocking, 0);
  cudaEventCreate(&event);
  bool is_open = false;
  standin::enqueue(
      other, [] {}, [&] { return is_open; });
  cudaEventRecord(event, other);
  cudaStreamWaitEvent(stream, event, 0);
  cudaEventRecord(event, stream);
  standin::finish_all_work();
  EXPECT_EQ(cudaStreamQuery(stream), cudaErrorNotReady);
  is_open = true;
  standin::finish_all_work();
  EXPECT_EQ(cudaStreamQuery(stream), cudaSuccess);
  cudaEventDestroy(event);
  cudaStreamDestroy(other);
}

TEST_F(Standin, AStreamKeepsItsOrderAndTheSeedMixesStreams) {
  std::set<std::string> orders;
  for (uint64_t seed = 0; seed < 60; ++seed) {
    standin::configure({.seed = seed});
    std::array<cudaStream_t, 2> pair{};
    for (cudaStream_t& each : pair) cudaStreamCreateWithPriority(&each, cudaStreamNonBlocking, 0);
    std::string order;
    for (const char name : {'a', 'b', 'x'})
      standin::enqueue(pair[name == 'x'], [&order, name] { order += name; });
    for (cudaStream_t each : pair) cudaStreamDestroy(each);
    orders.insert(order);
  }
  EXPECT_EQ(orders, (std::set<std::string>{"abx", "axb", "xab"}));
}

}  // namespace
