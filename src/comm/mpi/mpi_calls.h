// Calls of MPI whose failures are our errors.
#pragma once

#include <mpi.h>

#include <array>

#include "comm/context.h"
#include "comm/group.h"
#include "core/error.h"
#include "core/text.h"

namespace synclab {

inline void check_mpi(int status, const char* call, int rank) {
  if (status == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(status, text.data(), &length);
  fail("{} failed on rank {}: {}", call, rank, printable(text.data()));
}

class MpiCalls {
 public:
  explicit MpiCalls(Context& context) : context_(context), rank_(context.rank()) {}

  void check(int status, const char* call) const { check_mpi(status, call, rank_); }

  // Under the context's timeout, if it can end a call that blocks.
  template <class Call>
  void blocking(const char* name, Call call) const {
    check(context_.guarded(name, std::ref(call)), name);
  }

  // The members call this together. Any other rank gets MPI_COMM_NULL.
  MPI_Comm make_communicator(const Group& group) const {
    const std::optional<int> handle = context_.mpi_communicator();
    if (!handle) refuse("these ranks were not started by MPI; choose another transport or backend");
    MPI_Comm made = MPI_COMM_NULL;
    if (!group.contains(rank_)) return made;
    MPI_Comm all = MPI_Comm_f2c(*handle);
    MPI_Group everyone = MPI_GROUP_NULL;
    MPI_Group members = MPI_GROUP_NULL;
    MPI_Comm_group(all, &everyone);
    MPI_Group_incl(everyone, group.size(), group.ranks().data(), &members);
    blocking("MPI_Comm_create_group",
             [&] { return MPI_Comm_create_group(all, members, 0, &made); });
    MPI_Group_free(&members);
    MPI_Group_free(&everyone);
    MPI_Comm_set_errhandler(made, MPI_ERRORS_RETURN);
    return made;
  }

 private:
  Context& context_;
  int rank_;
};

}  // namespace synclab
