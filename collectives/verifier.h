// Proves compiled plans right, by running them on symbols instead of numbers.
//
// First, any two steps of a rank that could fight over a buffer or a tag must be ordered. Then
// every order of events gives the same result, and one run shows it: with each send held until it
// is received, which is the case that deadlocks most easily.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "collectives/plan.h"

namespace synclab {

inline constexpr int kMostVerifiedRanks = 512;

// Plan r is that of rank r. Returns the first fault, or "" if every rank ends with each
// contribution exactly once and all with the same bits.
std::string find_fault(std::span<const Plan> plans, Collective collective);

// Names the first few of `waits`, each of which says what one rank waits for.
[[noreturn]] void fail_with_deadlock(std::vector<std::string> waits);

}  // namespace synclab
