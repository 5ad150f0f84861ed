// The short cut of `--reuse-times groups`. Under balanced routing, on ranks and links that are
// alike, all expert-parallel groups do the same at the same time. So only the first one sorts and
// sends tokens and runs its experts, in every layer. Each rank of another group waits for the rank
// at its place in the first, and copies its records.
//
// The others' tokens are on no link. But a gradient's operation spans all groups and goes at the
// pace of its slowest link, so it is slowed as much by the first group's tokens as by those of all.
#pragma once

#include <vector>

#include "moe/setup.h"
#include "record/records.h"
#include "sim/coarse_flows.h"
#include "sync/stopwatch.h"

namespace synclab::moe {

class FirstGroup {
 public:
  // For a worker of a simulation.
  FirstGroup(Transport& transport, const Setup& setup);

  bool has_me() const { return meeting_.member() == 0; }

  // A rank of the first group, once the tokens that it began to send at `start` are back.
  void publish(const Stamp& start, std::span<const ExchangeRecord> records);

  // Any other rank, in place of all that. It takes as long, and returns the same records.
  std::vector<ExchangeRecord> follow();

 private:
  struct RoundTrip {
    double time_s = 0;
    std::vector<ExchangeRecord> records;
  };

  void meet();

  Transport& transport_;
  sim::CoarseMember meeting_;            // of the ranks at one place in their groups
  std::vector<RoundTrip>& round_trips_;  // shared by those
  size_t followed_ = 0;
};

}  // namespace synclab::moe
