// The one place where a name becomes a token exchange.
#pragma once

#include <span>
#include <string_view>

#include "comm/all_to_all.h"
#include "comm/mpi/mpi_all_reduce.h"
#include "moe/exchanges/scheme.h"

namespace synclab {

class MpiWorld;

// What a library's all-to-all is built on, on one rank.
struct AllToAllContext {
  Transport& transport;
  MpiWorld* mpi;
  const Group& group;
  int64_t row_bytes;
  MpiCall mpi_call;
};

struct ExchangeKind {
  std::string_view name;
  std::string_view description;
  moe::Algorithm algorithm;
  std::unique_ptr<AllToAll> (*make_library)(const AllToAllContext&) = nullptr;  // collective
  bool one_rank_a_gpu = false;

  bool is_library() const { return make_library != nullptr; }  // it bypasses the transport
};

// Ours, and then those of own_backend.h.
std::span<const ExchangeKind> standard_exchanges();

}  // namespace synclab
