// Runs a test's body on several ranks: simulated ones, or under mpirun the real ones.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <ostream>
#include <string>
#include <vector>

#include "comm/transport.h"
#include "runtime/mpi_world.h"
#include "sim/simulation.h"

namespace synclab::testing {

using RankBody = std::function<void(Transport&)>;

void on_simulated_ranks(const SimulationOptions& options, const RankBody& body);

// One way to set up a transport.
struct Cluster {
  std::string name;
  std::function<void(const RankBody&)> run;
};

inline void PrintTo(const Cluster& cluster, std::ostream* out) { *out << cluster.name; }

class TransportSuite : public ::testing::TestWithParam<Cluster> {};

// From now on clusters() gives the ranks of this MPI job on the fabric of this name.
void use_real_ranks(MpiWorld& world, const std::string& fabric);

// With no mapping, some and all.
std::vector<Cluster> clusters();

}  // namespace synclab::testing
