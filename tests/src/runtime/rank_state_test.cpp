#include "runtime/faults/rank_state.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <csignal>
#include <numeric>
#include <random>

namespace synclab::testing {
namespace {

using enum RankState::State;
using ::testing::HasSubstr;
using ::testing::StartsWith;

std::string said(const RankStates& states) { return explain(states, 60).what(); }

TEST(Explain, AChainOfWaitsIsFollowedToItsEnd) {
  EXPECT_THAT(
      said({{0, {timed_out, "step 12, bucket 4", {3}}},
            {1, {waiting, "step 12, bucket 4", {0}}},
            {2, {busy, "step 12, backward"}},
            {3, {waiting, "step 12, bucket 3", {2}}}}),
      StartsWith("no progress for 60.0 s in step 12, bucket 3: ranks 0-1, 3 wait for rank 2, "
                 "last seen in step 12, backward;"));
}

TEST(Explain, InAnyTreeOfWaitsTheRootIsBlamedAndNoBystander) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 200; ++trial) {
    std::vector<int> order(3 + random() % 30);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::shuffle(order, random);
    RankStates states{{order[0], {busy, "the root"}}, {order.back(), {halted, "aside"}}};
    for (size_t i = 1; i + 1 < order.size(); ++i) {
      states[order[i]] = {waiting, "a wait", {order[random() % i]}};
    }
    states[order[1 + random() % (order.size() - 2)]].state = timed_out;
    EXPECT_THAT(said(states),
                HasSubstr(fmt::format("for rank {}, last seen in the root;", order[0])));
  }
}

TEST(Explain, ACollectiveWaitsForWhoeverIsNotInIt) {
  const RankState inside{timed_out, "step 3, MPI_Allreduce"};
  EXPECT_THAT(
      said({{0, {halted, "step 3, forward"}}, {1, inside}, {2, inside}}),
      HasSubstr("in step 3, MPI_Allreduce: ranks 1-2 wait for rank 0, last seen in step 3"));
  EXPECT_THAT(said({{0, inside}, {1, {silent}}, {2, {silent}}}),
              HasSubstr("rank 0 waits for ranks 1-2, which do not answer"));
  EXPECT_THAT(said({{0, inside}, {1, inside}}), HasSubstr("ranks 0-1 wait for each other"));
  EXPECT_THAT(said({{1, inside}}), HasSubstr("rank 1 waits for the other ranks"));
}

TEST(Explain, AChainMayEndInADevice) {
  const RankState stuck{timed_out, "step 1, bucket 0", {1}};
  EXPECT_THAT(said({{0, stuck}, {1, stuck}}),
              HasSubstr("rank 0 waits for rank 1, waiting for its device in step 1"));
  EXPECT_THAT(said({{1, stuck}}), HasSubstr("rank 1 waits for its device"));
}

TEST(Explain, ADeathComesBeforeAnErrorATimeoutAndASignal) {
  RankStates states{{0, {halted, "step 7, forward", {}, 7, SIGTERM}}};
  EXPECT_EQ(said(states), "interrupted in step 7: rank 0 got SIGTERM");
  EXPECT_EQ(explain(states, 1).fault(), Fault::interrupted);
  states[1] = {timed_out, "step 7, bucket 0", {0}, 7};
  EXPECT_THAT(said(states), StartsWith("no progress"));
  states[2] = {failed, "", {}, 8, 0, Fault::failed, "later"};
  states[3] = {failed, "", {}, 7, 0, Fault::bad_input, "earlier"};
  EXPECT_EQ(said(states), "earlier");
  EXPECT_EQ(explain(states, 1).exit_status(), 2);
  states[4] = {dead};
  EXPECT_THAT(said(states),
              StartsWith("rank 4 died, and rank 1 waited for it in step 7, bucket 0"));
}

}  // namespace
}  // namespace synclab::testing
