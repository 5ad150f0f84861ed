// cuDNN 9.19's backend API, as far as the frontend uses it for attention: descriptors, which graphs
// have an engine, and their execution on a stream.
#include "tests/cuda/standin/standin.h"

#ifdef SYNCLAB_HAS_CUDNN

#include <cudnn.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <memory>
#include <string>
#include <utility>

#include "core/range.h"
#include "tests/cuda/standin/cudnn_operations.h"
#include "tests/cuda/standin/cudnn_switches.h"

struct cudnnContext {  // NOLINT(readability-identifier-naming)
  int gpu;
  cudaStream_t stream;
};

namespace standin {
namespace {

using graph::Kind;
using graph::Operation;
using graph::Tensor;

// ---- Errors

struct Refusal {
  cudnnStatus_t status;
  const char* why;
};

void require(bool holds, const char* otherwise, cudnnStatus_t status = CUDNN_STATUS_NOT_SUPPORTED) {
  if (!holds) throw Refusal{status, otherwise};  // NOLINT(bugprone-std-exception-baseclass)
}

const char* last_error = "";

template <class Action>
cudnnStatus_t status_of(Action action) {
  try {
    action();
    return CUDNN_STATUS_SUCCESS;
  } catch (const Refusal& refusal) {
    last_error = refusal.why;
    return refusal.status;
  }
}

// ---- Descriptors

// A graph of either pass, and the GPU that it is for.
struct Pass {
  int gpu = 0;
  std::vector<Operation> operations;
  std::vector<Operation> products;

  // Q K^T and P V; or Q K^T, P^T dO, dO V^T, dS^T Q and dS K.
  bool is_backward() const { return products.size() == 5; }
  bool accumulates_dq() const { return is_backward() && products.back().output.is_float; }
  const graph::Dims& queries() const { return products[0].inputs[0].dims; }
  int64_t value_size() const { return products[1].output.dims[3]; }
};

struct Descriptor {
  using Name = cudnnBackendAttributeName_t;

  cudnnBackendDescriptorType_t type{};
  bool is_final = false;
  std::map<Name, std::string> bytes;
  std::map<Name, std::vector<std::shared_ptr<const Descriptor>>> parts;  // as they were when set
  std::shared_ptr<const Pass> pass;  // of a graph, and of all that is made from it
  bool any_order = false;            // of an engine, likewise

  template <class T>
  std::vector<T> all(Name name) const {
    require(bytes.contains(name), "an attribute is not set", CUDNN_STATUS_BAD_PARAM);
    std::vector<T> values(bytes.at(name).size() / sizeof(T));
    std::memcpy(values.data(), bytes.at(name).data(), values.size() * sizeof(T));
    return values;
  }
  template <class T>
  T one(Name name) const {
    return all<T>(name).at(0);
  }
  bool flag(Name name) const { return bytes.contains(name) && one<char>(name) != 0; }
  const Descriptor& part(Name name) const {
    require(parts.contains(name), "a descriptor is not set", CUDNN_STATUS_BAD_PARAM);
    return *parts.at(name).at(0);
  }
};

Descriptor& from(const void* descriptor) {
  return *static_cast<Descriptor*>(const_cast<void*>(descriptor));
}

size_t bytes_of(cudnnBackendAttributeType_t type) {
  switch (type) {
    case CUDNN_TYPE_BOOLEAN:
    case CUDNN_TYPE_CHAR: return 1;
    case CUDNN_TYPE_HANDLE:
    case CUDNN_TYPE_INT64:
    case CUDNN_TYPE_DOUBLE:
    case CUDNN_TYPE_VOID_PTR: return 8;
    default: return 4;  // floats, int32 and enumerations
  }
}

// ---- From descriptors to operations

Tensor tensor_of(const Descriptor& descriptor) {
  const auto type = descriptor.one<cudnnDataType_t>(CUDNN_ATTR_TENSOR_DATA_TYPE);
  Tensor tensor{.uid = descriptor.one<int64_t>(CUDNN_ATTR_TENSOR_UNIQUE_ID),
                .dims = {1, 1, 1, 1},
                .alignment_bytes = descriptor.one<int64_t>(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT),
                .is_bf16 = type == CUDNN_DATA_BFLOAT16,
                .is_float = type == CUDNN_DATA_FLOAT,
                .is_virtual = descriptor.flag(CUDNN_ATTR_TENSOR_IS_VIRTUAL),
                .is_by_value = descriptor.flag(CUDNN_ATTR_TENSOR_IS_BY_VALUE)};
  require(tensor.is_virtual || tensor.is_float || (tensor.is_bf16 && !tensor.is_by_value),
          "only bf16 and fp32 are stood in for");
  if (tensor.is_by_value) return tensor;
  const auto dims = descriptor.all<int64_t>(CUDNN_ATTR_TENSOR_DIMENSIONS);
  const auto strides = descriptor.all<int64_t>(CUDNN_ATTR_TENSOR_STRIDES);
  require(dims.size() == 4 && strides.size() == 4, "attention's tensors have four dimensions");
  require(std::ranges::min(dims) > 0 && std::ranges::min(strides) > 0,
          "dimensions and strides are positive", CUDNN_STATUS_BAD_PARAM);
  std::ranges::copy(dims, tensor.dims.begin());
  std::ranges::copy(strides, tensor.strides.begin());
  return tensor;
}

Kind pointwise_kind(const Descriptor& pointwise) {
  static const std::map<cudnnPointwiseMode_t, Kind> kinds{
      {CUDNN_POINTWISE_ADD, Kind::add},
      {CUDNN_POINTWISE_SUB, Kind::sub},
      {CUDNN_POINTWISE_MUL, Kind::mul},
      {CUDNN_POINTWISE_DIV, Kind::div},
      {CUDNN_POINTWISE_EXP, Kind::exp},
      {CUDNN_POINTWISE_LOG, Kind::log},
      {CUDNN_POINTWISE_IDENTITY, Kind::identity},
      {CUDNN_POINTWISE_CMP_GE, Kind::at_least},
      {CUDNN_POINTWISE_BINARY_SELECT, Kind::select}};
  const auto mode = pointwise.one<cudnnPointwiseMode_t>(CUDNN_ATTR_POINTWISE_MODE);
  if (mode == CUDNN_POINTWISE_GEN_INDEX) {
    const auto axis = pointwise.one<int64_t>(CUDNN_ATTR_POINTWISE_AXIS);
    require(axis == 2 || axis == 3, "only indices of rows and columns are stood in for");
    return axis == 2 ? Kind::row_index : Kind::column_index;
  }
  require(kinds.contains(mode), "that pointwise mode is not stood in for");
  return kinds.at(mode);
}

Operation operation_of(const Descriptor& descriptor) {
  const auto with = [&](Kind kind, std::initializer_list<Descriptor::Name> inputs,
                        Descriptor::Name output) {
    Operation operation{kind, {}, tensor_of(descriptor.part(output))};
    for (const Descriptor::Name name : inputs) {
      if (descriptor.parts.contains(name)) {
        operation.inputs.push_back(tensor_of(descriptor.part(name)));
      }
    }
    require(descriptor.parts.size() <= operation.inputs.size() + 2,
            "an operation has an input that is not stood in for");
    require(graph::fits(operation), "an operation's dimensions differ", CUDNN_STATUS_BAD_PARAM);
    return operation;
  };
  switch (descriptor.type) {
    case CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR:
      require(descriptor.part(CUDNN_ATTR_OPERATION_MATMUL_DESC)
                      .one<cudnnDataType_t>(CUDNN_ATTR_MATMUL_COMP_TYPE) == CUDNN_DATA_FLOAT,
              "products are summed in fp32");
      return with(Kind::matmul,
                  {CUDNN_ATTR_OPERATION_MATMUL_ADESC, CUDNN_ATTR_OPERATION_MATMUL_BDESC},
                  CUDNN_ATTR_OPERATION_MATMUL_CDESC);
    case CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR:
      return with(Kind::transpose, {CUDNN_ATTR_OPERATION_RESHAPE_XDESC},
                  CUDNN_ATTR_OPERATION_RESHAPE_YDESC);
    case CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR: {
      const auto how = descriptor.part(CUDNN_ATTR_OPERATION_REDUCTION_DESC)
                           .one<cudnnReduceTensorOp_t>(CUDNN_ATTR_REDUCTION_OPERATOR);
      require(how == CUDNN_REDUCE_TENSOR_ADD || how == CUDNN_REDUCE_TENSOR_MAX,
              "that reduction is not stood in for");
      return with(how == CUDNN_REDUCE_TENSOR_ADD ? Kind::sum : Kind::max,
                  {CUDNN_ATTR_OPERATION_REDUCTION_XDESC}, CUDNN_ATTR_OPERATION_REDUCTION_YDESC);
    }
    default:
      return with(pointwise_kind(descriptor.part(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR)),
                  {CUDNN_ATTR_OPERATION_POINTWISE_XDESC, CUDNN_ATTR_OPERATION_POINTWISE_BDESC,
                   CUDNN_ATTR_OPERATION_POINTWISE_TDESC},
                  CUDNN_ATTR_OPERATION_POINTWISE_YDESC);
  }
}

Pass pass_of(const Descriptor& descriptor) {
  Pass pass{.gpu = descriptor.one<cudnnHandle_t>(CUDNN_ATTR_OPERATIONGRAPH_HANDLE)->gpu};
  for (const auto& part : descriptor.parts.at(CUDNN_ATTR_OPERATIONGRAPH_OPS)) {
    const Operation& operation = pass.operations.emplace_back(operation_of(*part));
    if (operation.kind == Kind::matmul) pass.products.push_back(operation);
  }
  return pass;
}

// Those with memory or a value, by their uids.
std::map<int64_t, Tensor> arguments_of(const Pass& pass) {
  std::map<int64_t, Tensor> tensors;
  for (const Operation& operation : pass.operations) {
    for (const Tensor& input : operation.inputs) tensors[input.uid] = input;
    tensors[operation.output.uid] = operation.output;
  }
  std::erase_if(tensors, [](const auto& entry) { return entry.second.is_virtual; });
  return tensors;
}

// ---- Engines

// The "Support Matrix" of the frontend's manual for attention, and its notes. One of them wants
// keys and values of one size on Hopper, but cuDNN 9.19 has engines for others.
void check_support(const Pass& pass) {
  require(cudnn().fault != CudnnFault::refuses, "the stand-in was told to refuse");
  require(pass.products.size() == 2 || pass.is_backward(), "the graph is not attention");
  const int major = settings().major;
  const int64_t keys = pass.queries()[3];
  const int64_t values = pass.value_size();
  const int64_t limit = pass.is_backward() && major != 9 ? 128 : 256;
  const bool is_exception = keys == 192 && values == 128 && major == 10;
  require(major >= 8, "attention needs sm_80");
  require(keys % 8 == 0 && values % 8 == 0, "a head size is no multiple of 8");
  require(is_exception || std::max(keys, values) <= limit, "a head is too large");
  require(!pass.is_backward() || pass.queries()[2] > 1, "backward needs two positions");
  for (const Tensor& input : pass.products[0].inputs) require(input.is_bf16, "Q and K are bf16");
  for (const auto& [uid, tensor] : arguments_of(pass)) {
    const auto is_odd = [](int64_t stride) { return stride % 8 != 0; };
    require(!tensor.is_bf16 || (std::ranges::count(tensor.strides, 1) == 1 &&
                                std::ranges::count_if(tensor.strides, is_odd) == 1),
            "a head is not contiguous, or a stride is no multiple of 16 bytes");
  }
}

// Stricter than cuDNN 9.19, which notes none of its engines for attention as nondeterministic:
// either form of backward is offered such a one first.
std::vector<Descriptor> engines_for(const std::shared_ptr<const Pass>& pass) {
  std::vector<Descriptor> engines;
  if (status_of([&] { check_support(*pass); }) != CUDNN_STATUS_SUCCESS) return engines;
  if (pass->is_backward()) engines.push_back({.pass = pass, .any_order = true});
  if (!pass->accumulates_dq()) engines.push_back({.pass = pass});
  return engines;
}

// What the frontend does not lay out itself: each query head's dK and dV, and dP.
int64_t workspace_bytes(const Pass& pass) {
  int64_t bytes = 256;
  if (!pass.is_backward()) return bytes;
  for (const Operation& product : pass.products) {
    if (product.output.is_virtual && product.output.is_bf16) {
      bytes += synclab::round_up(2 * product.output.count(), 128);
    }
  }
  if (!pass.accumulates_dq()) {
    const auto [batch, heads, length, size] = pass.queries();
    bytes += 2 * batch * heads * synclab::round_up(length, 64) * synclab::round_up(length, 128);
  }
  return bytes;
}

void finalize(Descriptor& descriptor) {
  const auto inherit = [&](Descriptor::Name name) {
    descriptor.pass = descriptor.part(name).pass;
    descriptor.any_order = descriptor.part(name).any_order;
  };
  switch (descriptor.type) {
    case CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR:
      descriptor.pass = std::make_shared<Pass>(pass_of(descriptor));
      break;
    case CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR: inherit(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH); break;
    case CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR:
      inherit(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG);
      ++cudnn().plans;
      break;
    default: break;
  }
  descriptor.is_final = true;
}

// The number of values that the attribute has; `capacity` of them are written, if there is room.
int64_t get(const Descriptor& descriptor, Descriptor::Name name, int64_t capacity, void* to) {
  const auto give = [&]<class T>(const std::vector<T>& values) {
    const int64_t written = to == nullptr ? 0 : std::min(capacity, std::ssize(values));
    for (int64_t i = 0; i < written; ++i) {
      if constexpr (std::is_same_v<T, Descriptor>) {
        Descriptor& made = from(static_cast<cudnnBackendDescriptor_t*>(to)[i]);
        made = {made.type, true, {}, {}, values[i].pass, values[i].any_order};
      } else {
        static_cast<T*>(to)[i] = values[i];
      }
    }
    return std::ssize(values);
  };
  switch (name) {
    case CUDNN_ATTR_ENGINEHEUR_RESULTS: return give(engines_for(descriptor.pass));
    case CUDNN_ATTR_ENGINECFG_ENGINE: return give(std::vector{descriptor});
    case CUDNN_ATTR_ENGINECFG_KNOB_CHOICES: return 0;
    case CUDNN_ATTR_ENGINECFG_SHARED_MEMORY_USED: return give(std::vector<int32_t>{0});
    case CUDNN_ATTR_ENGINE_GLOBAL_INDEX: return give(std::vector<int64_t>{descriptor.any_order});
    case CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE:
      return give(std::vector{CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION});
    case CUDNN_ATTR_ENGINE_NUMERICAL_NOTE:
      return descriptor.any_order ? give(std::vector{CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC}) : 0;
    case CUDNN_ATTR_ENGINECFG_WORKSPACE_SIZE:
    case CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE:
      return give(std::vector{workspace_bytes(*descriptor.pass)});
    default: require(false, "that attribute is not stood in for"); return 0;
  }
}

// ---- Execution

void* locate(const void* pointer, int64_t bytes) {
  if (!is_reachable_from(current_gpu(), pointer)) {
    violation("cuDNN is given memory that is not this GPU's");
  }
  return behind(pointer, bytes);
}

// A scalar is read now, and memory when the stream comes to it.
graph::Arguments bind(const Pass& pass, const Descriptor& pack) {
  const auto uids = pack.all<int64_t>(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
  const auto pointers = pack.all<void*>(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS);
  graph::Arguments arguments;
  for (const auto& [uid, tensor] : arguments_of(pass)) {
    require(std::ranges::count(uids, uid) == 1, "a tensor needs one pointer",
            CUDNN_STATUS_BAD_PARAM);
    const void* pointer = pointers.at(std::ranges::find(uids, uid) - uids.begin());
    if (tensor.is_by_value) {
      arguments.scalars[uid] = *static_cast<const float*>(pointer);
      continue;
    }
    if (reinterpret_cast<uintptr_t>(pointer) % tensor.alignment_bytes != 0) {
      violation("cuDNN is given a tensor that is not aligned as its descriptor says");
    }
    arguments.memory[uid] = locate(pointer, tensor.span_bytes());
  }
  return arguments;
}

void execute(const cudnnContext& handle, const Descriptor& plan, const Descriptor& pack) {
  require(plan.is_final && pack.is_final, "a descriptor is not final", CUDNN_STATUS_BAD_PARAM);
  const Pass& pass = *plan.pass;
  if (handle.gpu != current_gpu() || pass.gpu != current_gpu()) {
    violation("a cuDNN handle or plan is used on another GPU");
  }
  const CudnnFault own =
      pass.is_backward() ? CudnnFault::fails_backward : CudnnFault::fails_forward;
  require(cudnn().fault != CudnnFault::fails && cudnn().fault != own,
          "the stand-in was told to fail", CUDNN_STATUS_EXECUTION_FAILED);

  const int64_t bytes = workspace_bytes(pass);
  void* workspace = locate(pack.one<void*>(CUDNN_ATTR_VARIANT_PACK_WORKSPACE), bytes);
  const auto run = [=, kept = plan.pass, arguments = bind(pass, pack), any_order = plan.any_order] {
    // Before and after, to spoil any input or result that shares those bytes.
    std::fill_n(static_cast<uint8_t*>(workspace), bytes, 0xff);
    graph::evaluate(kept->operations, arguments, any_order);
    std::fill_n(static_cast<uint8_t*>(workspace), bytes, 0xff);
  };
  require(enqueue(handle.stream, run) == cudaSuccess, "the stream is another GPU's",
          CUDNN_STATUS_BAD_PARAM_STREAM_MISMATCH);
  ++(pass.is_backward() ? cudnn().backward : cudnn().forward);
  if (pass.is_backward() && !plan.any_order) ++cudnn().deterministic;
}

}  // namespace
}  // namespace standin

using standin::CudnnFault;
using standin::Descriptor;
using standin::from;
using standin::require;
using standin::status_of;

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
// Whatever the headers' version: to later ones the frontend gives operations that are not here.
size_t cudnnGetVersion() { return standin::cudnn().fault == CudnnFault::old ? 91002 : 91900; }

const char* cudnnGetErrorString(cudnnStatus_t status) {
  switch (status) {
    case CUDNN_STATUS_SUBLIBRARY_LOADING_FAILED: return "CUDNN_STATUS_SUBLIBRARY_LOADING_FAILED";
    case CUDNN_STATUS_EXECUTION_FAILED: return "CUDNN_STATUS_EXECUTION_FAILED";
    default: return "refused by the stand-in";
  }
}

void cudnnGetLastErrorString(char* message, size_t size) {
  std::snprintf(message, size, "%s", std::exchange(standin::last_error, ""));
}

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  if (standin::cudnn().fault == CudnnFault::missing) return CUDNN_STATUS_SUBLIBRARY_LOADING_FAILED;
  *handle = new cudnnContext{standin::current_gpu(), nullptr};
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
  delete handle;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetStream(cudnnHandle_t handle, cudaStream_t* stream) {
  *stream = handle->stream;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type,
                                           cudnnBackendDescriptor_t* descriptor) {
  *descriptor = reinterpret_cast<cudnnBackendDescriptor_t>(new Descriptor{type});
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor) {
  delete &from(descriptor);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor,
                                       cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t count,
                                       const void* values) {
  return status_of([&] {
    Descriptor& target = from(descriptor);
    require(!target.is_final, "a final descriptor is changed", CUDNN_STATUS_NOT_INITIALIZED);
    if (type != CUDNN_TYPE_BACKEND_DESCRIPTOR) {
      target.bytes[name].assign(static_cast<const char*>(values), count * standin::bytes_of(type));
      return;
    }
    target.parts[name].clear();
    for (int64_t i = 0; i < count; ++i) {
      const Descriptor& part = from(static_cast<const cudnnBackendDescriptor_t*>(values)[i]);
      require(part.is_final, "a part is not final", CUDNN_STATUS_BAD_PARAM_NOT_FINALIZED);
      target.parts[name].push_back(std::make_shared<Descriptor>(part));
    }
  });
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t descriptor) {
  return status_of([&] { standin::finalize(from(descriptor)); });
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t descriptor,
                                       cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t /*type*/, int64_t capacity,
                                       int64_t* count, void* values) {
  return status_of([&] {
    require(from(descriptor).is_final, "a descriptor is not final", CUDNN_STATUS_NOT_INITIALIZED);
    const int64_t has = standin::get(from(descriptor), name, capacity, values);
    if (count != nullptr) *count = has;
  });
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t plan,
                                  cudnnBackendDescriptor_t pack) {
  return status_of([&] { standin::execute(*handle, from(plan), from(pack)); });
}
// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)

#endif
