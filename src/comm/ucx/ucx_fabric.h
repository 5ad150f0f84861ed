// The fabric on UCX's UCP API: tagged messages, and arenas that neighbours map through their
// remote keys. The context only swaps addresses and keys.
#pragma once

#include <memory>

#include "comm/context.h"
#include "comm/fabric.h"

namespace synclab {

// The user's own UCX_* variables win over these.
struct UcxOptions {
  bool with_gpus = false;  // keeps the transports that carry device memory
  std::string port;        // the one network port to use, such as "mlx5_0:1"; empty for all
};

// Whether a value of UCX_TLS leaves any transport for an RDMA port.
bool allows_rdma(std::string_view transports);

// Collective.
std::unique_ptr<Fabric> make_ucx_fabric(Context& context, const UcxOptions& options = {});

}  // namespace synclab
