// A private world in which an ordinary user may build a network: new user, network, mount, IPC and
// process namespaces, with an empty /run. The kernel removes all of it, and every process in it,
// when its first process ends, so there is nothing to clean up however the job ends.
#pragma once

#include <functional>

namespace synclab::shape {

// Runs `body` as that first process and returns its status. Refuses where the system forbids it.
int run_in_sandbox(const std::function<int()>& body);

}  // namespace synclab::shape
