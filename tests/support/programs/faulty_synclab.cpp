// synclab with two faulty backends: a wrong one, and one whose links fail.
#include <mpi.h>

#include <netinet/in.h>
#include <sys/socket.h>

#include <chrono>
#include <thread>

#include "experiments/program.h"

namespace {

// Rank 0 never hears of rank 1's half.
void forgetful(synclab::Schedule& s) {
  s.cut(2);
  s.reduce(0, 1, 0);
  s.copy(0, 0, 1);
  s.reduce(1, 0, 1);
}

// Resets this process's own connections on the ports that the test gives to UCX.
void unplug() {
  std::this_thread::sleep_for(std::chrono::seconds(1));
  for (int socket = 0; socket < 256; ++socket) {
    std::array<sockaddr_in, 2> ends{};
    socklen_t size = sizeof ends[0];
    if (::getsockname(socket, reinterpret_cast<sockaddr*>(ends.data()), &size) != 0 ||
        ::getpeername(socket, reinterpret_cast<sockaddr*>(&ends[1]), &size) != 0)
      continue;
    for (const sockaddr_in& end : ends) {
      if (end.sin_family == AF_INET && ntohs(end.sin_port) / 100 == 270)
        ::shutdown(socket, SHUT_RDWR);
    }
  }
}

void unplugged(synclab::Schedule& s) {
  std::thread(unplug).detach();
  s.cut(1);
  s.reduce(0, 1, 0);
  s.copy(0, 0, 1);
}

}  // namespace

// MPI's profiling interface lets these count the communicators, which must all be freed.
namespace {
int communicators = 0;
int counted(int status, const MPI_Comm* made) {
  communicators += *made == MPI_COMM_NULL ? 0 : 1;
  return status;
}
}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
int MPI_Comm_dup(MPI_Comm from, MPI_Comm* to) { return counted(PMPI_Comm_dup(from, to), to); }
int MPI_Comm_idup(MPI_Comm from, MPI_Comm* to, MPI_Request* request) {
  return counted(PMPI_Comm_idup(from, to, request), to);
}
int MPI_Comm_split(MPI_Comm from, int colour, int key, MPI_Comm* to) {
  return counted(PMPI_Comm_split(from, colour, key, to), to);
}
int MPI_Comm_split_type(MPI_Comm from, int type, int key, MPI_Info info, MPI_Comm* to) {
  return counted(PMPI_Comm_split_type(from, type, key, info, to), to);
}
int MPI_Comm_create_group(MPI_Comm from, MPI_Group group, int tag, MPI_Comm* to) {
  return counted(PMPI_Comm_create_group(from, group, tag, to), to);
}
int MPI_Comm_free(MPI_Comm* communicator) {
  --communicators;
  return PMPI_Comm_free(communicator);
}
int MPI_Finalize() {
  fmt::print(stderr, "{} communicators are left\n", communicators);
  return PMPI_Finalize();
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

int main(int argc, char** argv) {
  synclab::Backends backends = synclab::standard_backends();
  backends.push_back(synclab::scheduled("forgetful", "leaves out a copy", forgetful));
  backends.push_back(synclab::scheduled("unplugged", "loses its links", unplugged));
  return synclab::run_program(argc, argv, backends);
}
