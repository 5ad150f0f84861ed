// Times our products beside cuBLAS called directly, and our reduction beside a device copy. Each
// pair takes turns, and the medians of stream events are reported.
//
// usage: gpu-speed TOKENS BYTES
#include <cublas_v2.h>

#include <array>

#include "core/error.h"
#include "core/host.h"
#include "core/random.h"
#include "core/shared_library.h"
#include "core/statistics.h"
#include "core/units.h"
#include "device/formats.h"
#include "device/gpu.h"

namespace synclab {
namespace {

constexpr Stream kStream = Stream::compute;

using Work = std::function<void()>;

std::array<double, 2> race(Device& device, const std::array<Work, 2>& entrants) {
  constexpr int kRounds = 7;
  constexpr int kRepeats = 3;
  std::array<std::vector<double>, 2> times;
  for (int turn = 0; turn < 2 * kRounds; ++turn) {
    entrants[turn % 2]();  // keeps the GPU busy while the rest is launched
    const Event start = device.record(kStream);
    for (int i = 0; i < kRepeats; ++i) entrants[turn % 2]();
    const Event end = device.record(kStream);
    device.synchronize(kStream);
    times[turn % 2].push_back((*device.time_of(end) - *device.time_of(start)) / kRepeats);
  }
  return {median(times[0]), median(times[1])};
}

// A GPU multiplies zeros faster than real numbers.
Allocation noise(Device& device, int64_t count, ElementType type = ElementType::f32) {
  const Random random(1, RandomUse::weights);
  std::vector<float> values(count);
  for (int64_t i = 0; i < count; ++i) values[i] = static_cast<float>(random.uniform(i) - 0.5);
  const Allocation floats = device.allocate_floats(count);
  device.upload(std::span(values), floats);
  Allocation memory = device.allocate(count, type);
  convert(device, kStream, floats, memory);
  device.synchronize(kStream);
  return memory;
}

void time_product(const char* name, Precision precision, int tokens) {
  constexpr int kIn = 768;  // the widest layer of `small`
  constexpr int kOut = 4096;
  SharedLibrary blas(fmt::format("libcublas.so.{}", CUBLAS_VER_MAJOR), "put it on LD_LIBRARY_PATH");
  const decltype(&cublasCreate_v2) create = blas.function("cublasCreate_v2");
  const decltype(&cublasSetStream_v2) set_stream = blas.function("cublasSetStream_v2");
  cublasStatus_t (*const gemm)(cublasHandle_t, cublasOperation_t, cublasOperation_t, int, int, int,
                               const void*, const void*, cudaDataType, int, long long, const void*,
                               cudaDataType, int, long long, const void*, void*, cudaDataType, int,
                               long long, int, cublasComputeType_t, cublasGemmAlgo_t) =
      blas.function("cublasGemmStridedBatchedEx");

  const auto device = make_cuda_device({.precision = precision, .now_s = monotonic_s});
  const ElementType element = precision == Precision::bf16 ? ElementType::bf16 : ElementType::f32;
  const Allocation x = noise(*device, int64_t{tokens} * kIn, element);
  const Allocation w = noise(*device, kOut * kIn, element);
  const Allocation y = device->allocate(int64_t{tokens} * kOut, element);
  cublasHandle_t handle = nullptr;
  const auto check = [](cublasStatus_t status) {
    if (status != CUBLAS_STATUS_SUCCESS)
      fail("cuBLAS failed with status {}", static_cast<int>(status));
  };
  check(create(&handle));
  check(set_stream(handle, static_cast<cudaStream_t>(device->native_stream(kStream))));

  const cudaDataType type = precision == Precision::bf16 ? CUDA_R_16BF : CUDA_R_32F;
  const auto compute =
      precision == Precision::tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
  const float one = 1;
  const float zero = 0;
  const auto [ours_s, alone_s] =
      race(*device, {[&] {
                       device->multiply(kStream, {{x}, transpose(w), {y}, tokens, kOut, kIn});
                     },
                     [&] {
                       check(gemm(handle, CUBLAS_OP_T, CUBLAS_OP_N, kOut, tokens, kIn, &one,
                                  w.data(), type, kIn, 0, x.data(), type, kIn, 0, &zero, y.data(),
                                  type, kOut, 0, 1, compute, CUBLAS_GEMM_DEFAULT));
                     }});
  const double teraflop = 2e-12 * tokens * kIn * kOut;
  fmt::print("{} product {} x {} x {}: {:.1f} TFLOP/s, {:.0f}% of cuBLAS alone\n", name, tokens,
             kOut, kIn, teraflop / ours_s, 100 * alone_s / ours_s);
}

// A copy moves each byte twice, and a += b three times.
void time_reduction(int64_t bytes) {
  const auto device = make_cuda_device({.now_s = monotonic_s});
  const Allocation a = noise(*device, bytes / kFloatBytes);
  const Allocation b = noise(*device, a.count);
  const auto [sum_s, copy_s] =
      race(*device, {[&] {
                       device->launch(
                           kStream,
                           kernels::Sum{{{a.floats(), b.floats()}, 2}, {{a.floats()}, 1}, a.count});
                     },
                     [&] { device->copy(kStream, b, a); }});
  const double sum_gbs = 3e-9 * static_cast<double>(bytes) / sum_s;
  const double copy_gbs = 2e-9 * static_cast<double>(bytes) / copy_s;
  fmt::print("reduction of {}: {:.0f} GB/s, {:.0f}% of a device copy; measured on {}\n",
             format_size(bytes), sum_gbs, 100 * sum_gbs / copy_gbs, device->description());
}

}  // namespace
}  // namespace synclab

int main(int argc, char** argv) {
  using namespace synclab;
  try {
    if (argc != 3) refuse("usage: gpu-speed TOKENS BYTES");
    const GpuSurvey survey = find_gpus();
    if (survey.gpus.empty()) refuse("{}", survey.why_none);
    const auto tokens = static_cast<int>(parse_integer(argv[1], 1, 1 << 20));
    time_product("fp32", Precision::fp32, tokens);
    if (survey.gpus[0].capability >= 80) {
      time_product("tf32", Precision::tf32, tokens);
      time_product("bf16", Precision::bf16, tokens);
    }
    time_reduction(parse_size(argv[2]));
    return 0;
  } catch (const std::exception& error) {
    print_message(error.what());
    return 1;
  }
}
