// What real ranks share with simulated ones. The real ones are set up in main.cpp, which is left
// out where tests are built without MPI and UCX.
#pragma once

#include "tests/support/ranks.h"

namespace synclab::testing {

// What clusters() gives, unless this is empty.
std::vector<Cluster>& real_clusters();

void run_rank(Context& context, std::unique_ptr<Fabric> fabric, const TransportOptions& options,
              const RankBody& body);

}  // namespace synclab::testing
