#include "tests/cuda/standin/cudnn_switches.h"

#include <cstdlib>
#include <map>
#include <string>

#include "tests/cuda/standin/standin.h"

namespace standin {
namespace {

CudnnFault fault_from_environment() {
  const std::map<std::string, CudnnFault> faults{{"", CudnnFault::none},
                                                 {"missing", CudnnFault::missing},
                                                 {"old", CudnnFault::old},
                                                 {"refuses", CudnnFault::refuses},
                                                 {"fails", CudnnFault::fails},
                                                 {"fails-forward", CudnnFault::fails_forward},
                                                 {"fails-backward", CudnnFault::fails_backward}};
  const char* name = std::getenv("STANDIN_CUDNN");
  const auto found = faults.find(name == nullptr ? "" : name);
  if (found == faults.end()) violation("STANDIN_CUDNN names no fault; see cudnn_switches.h");
  return found->second;
}

}  // namespace

Cudnn& cudnn() {
  static Cudnn instance{.fault = fault_from_environment()};
  return instance;
}

bool has_cudnn() {
#ifdef SYNCLAB_HAS_CUDNN
  return true;
#else
  return false;
#endif
}

}  // namespace standin
