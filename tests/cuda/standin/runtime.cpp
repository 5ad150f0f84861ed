// The stand-in's settings, and the runtime's questions about devices.
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>

#include "core/host.h"
#include "tests/cuda/standin/standin.h"

namespace standin {
namespace {

int64_t from_environment(const char* name, int64_t otherwise) {
  const char* text = std::getenv(name);
  return text == nullptr ? otherwise : std::stoll(text);
}

struct State {
  Settings settings{.seed = static_cast<uint64_t>(from_environment("STANDIN_SEED", 1)),
                    .gpus = static_cast<int>(from_environment("STANDIN_GPUS", 1)),
                    .memory_bytes = from_environment("STANDIN_MEMORY", Settings().memory_bytes),
                    .now_s = synclab::monotonic_s};
  std::mt19937_64 chance{settings.seed};
  int current = 0;
};

State& state() {
  static State instance;
  return instance;
}

}  // namespace

const Settings& settings() { return state().settings; }
std::mt19937_64& chance() { return state().chance; }
int current_gpu() { return state().current; }

void configure(const Settings& settings) {
  state() = {settings};
  if (!settings.now_s) state().settings.now_s = synclab::monotonic_s;
}

void violation(std::string_view what) {
  std::fprintf(stderr, "CUDA stand-in: %s\n", std::string(what).c_str());
  std::abort();
}

}  // namespace standin

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
cudaError_t cudaDriverGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  *count = standin::settings().gpus;
  return *count == 0 ? cudaErrorNoDevice : cudaSuccess;
}

cudaError_t cudaGetDevice(int* gpu) {
  *gpu = standin::current_gpu();
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int gpu) {
  if (gpu < 0 || gpu >= standin::settings().gpus) return cudaErrorInvalidDevice;
  standin::state().current = gpu;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int gpu) {
  if (gpu < 0 || gpu >= standin::settings().gpus) return cudaErrorInvalidDevice;
  *properties = {};
  std::snprintf(properties->name, sizeof properties->name, "a stand-in, not a GPU");
  properties->uuid.bytes[0] = static_cast<char>(gpu + 1);
  properties->pciDomainID = 0xffff;
  properties->pciBusID = gpu;
  properties->major = standin::settings().major;
  properties->totalGlobalMem = standin::settings().memory_bytes;
  return cudaSuccess;
}

cudaError_t cudaGetLastError() { return cudaSuccess; }

const char* cudaGetErrorString(cudaError_t error) {
  switch (error) {
    case cudaErrorNoDevice: return "no CUDA-capable device is detected";
    case cudaErrorInvalidValue: return "invalid argument";
    case cudaErrorInvalidConfiguration: return "invalid configuration argument";
    case cudaErrorInvalidResourceHandle: return "invalid resource handle";
    case cudaErrorNotReady: return "device not ready";
    default: return "an error of the stand-in";
  }
}
// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
