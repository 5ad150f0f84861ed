// synclab with two faulty backends: a wrong one, and one whose links fail.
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

int main(int argc, char** argv) {
  synclab::Backends backends = synclab::standard_backends();
  backends.push_back(synclab::scheduled("forgetful", "leaves out a copy", forgetful));
  backends.push_back(synclab::scheduled("unplugged", "loses its links", unplugged));
  return synclab::run_program(argc, argv, backends);
}
