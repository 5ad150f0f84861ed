// The transport conformance suite. It runs on simulated ranks here, and under mpirun on UCX (shared
// memory and TCP) and MPI; see test_conformance.py.
#include <gmock/gmock.h>

#include <algorithm>

#include "comm/control.h"
#include "tests/support/ranks.h"
#include "tests/support/values.h"
#include "transport/request.h"

namespace synclab::testing {
namespace {

using ::testing::HasSubstr;

constexpr Tag tag(int slot) { return {Channel::gradients, slot}; }

int next(const Transport& t) { return (t.rank() + 1) % t.size(); }
int previous(const Transport& t) { return (t.rank() + t.size() - 1) % t.size(); }

Buffer arena_of(Transport& t, const Floats& values) {
  const Buffer arena = t.allocate(std::ssize(values));
  write(t.device(), arena, values);
  return arena;
}

void wait_for_all(Transport& t, std::span<Request> requests) {
  t.wait_until([&] { return std::ranges::all_of(requests, &Request::done); },
               [] { return "a test"; });
}

// What the ranks in `order` hold, added in that order.
Floats sum_in_order(const std::vector<int>& order, int64_t count) {
  Floats sum(count);
  for (const int rank : order) {
    std::ranges::transform(sum, random_floats(count, rank), sum.begin(), std::plus());
  }
  return sum;
}

TEST_P(TransportSuite, ArenasStartZeroAndMayBeEmpty) {
  GetParam().run([](Transport& t) {
    const int64_t count = t.rank() * 1001;
    EXPECT_EQ(read(t.device(), t.allocate(count)), Floats(count));
  });
}

TEST_P(TransportSuite, MessagesOfAnySizeArriveAndTouchNothingElse) {
  GetParam().run([](Transport& t) {
    for (const int64_t count : {0, 1, 3, 2047, t.size() > 4 ? 20'011 : 300'007}) {
      const Buffer mine = arena_of(t, random_floats(count, t.rank()));
      const Buffer theirs = arena_of(t, Floats(count + 2, 7));
      std::array<Request, 2> requests;
      t.receive(requests[0], previous(t), tag(0), theirs.slice({1, count}));
      t.send(requests[1], next(t), tag(0), mine);
      wait_for_all(t, requests);
      Floats expected = random_floats(count, previous(t));
      expected.insert(expected.begin(), 7);
      expected.push_back(7);
      EXPECT_EQ(read(t.device(), theirs), expected);
    }
  });
}

// More than a mailbox holds, all sent before any is expected.
TEST_P(TransportSuite, OneTagMatchesInOrderAndTagsAreIndependent) {
  GetParam().run([](Transport& t) {
    constexpr int kEach = 300;
    const Buffer mine = arena_of(t, random_floats(2 * kEach, t.rank()));
    const Buffer theirs = t.allocate(2 * kEach);
    std::vector<Request> requests(4 * kEach);
    for (int i = 0; i < 2 * kEach; ++i)
      t.send(requests[i], next(t), tag(i % 2), mine.slice({i, 1}));
    t.context().sleep(1e-3);
    for (const int slot : {1, 0}) {
      for (int i = slot; i < 2 * kEach; i += 2) {
        t.receive(requests[2 * kEach + i], previous(t), tag(slot), theirs.slice({i, 1}));
      }
    }
    wait_for_all(t, requests);
    EXPECT_EQ(read(t.device(), theirs), random_floats(2 * kEach, previous(t)));
  });
}

TEST_P(TransportSuite, ABufferMayChangeOnceItsSendIsDone) {
  GetParam().run([](Transport& t) {
    const Buffer values = arena_of(t, Floats(50'000, 1));
    Request request;
    if (t.rank() == 0) {
      t.send(request, 1, tag(0), values);
      t.wait(request, "a test");
      write(t.device(), values, Floats(values.count, -1));
    } else if (t.rank() == 1) {
      t.context().sleep(5e-3);
      t.reduce(request, tag(0), {.peers = std::vector{0}, .sum = values});
      t.wait(request, "a test");
      EXPECT_EQ(read(t.device(), values), Floats(values.count, 2));
    }
  });
}

TEST_P(TransportSuite, AReductionAddsInTheOrderOfItsPeersAndReplies) {
  GetParam().run([](Transport& t) {
    constexpr int64_t kCount = 5003;
    std::vector<int> peers = Group::of_first(t.size()).without(0).ranks();
    std::ranges::reverse(peers);
    for (const bool include_own : {false, true}) {
      for (const bool reply : {false, true}) {
        const Buffer values = arena_of(t, random_floats(kCount, t.rank()));
        Request request;
        if (t.rank() == 0) {
          t.reduce(request, tag(3),
                   {.peers = peers, .sum = values, .include_own = include_own, .reply = reply});
        } else if (reply) {
          t.send_for_reply(request, 0, tag(3), values, values);
        } else {
          t.send(request, 0, tag(3), values);
        }
        t.wait(request, "a test");
        std::vector<int> order = peers;
        if (include_own) order.insert(order.begin(), 0);
        EXPECT_EQ(read(t.device(), values),
                  sum_in_order(t.rank() == 0 || reply ? order : std::vector{t.rank()}, kCount));
      }
    }
  });
}

TEST_P(TransportSuite, AFusedUpdateAnswersWithTheNewParameters) {
  GetParam().run([](Transport& t) {
    constexpr int64_t kCount = 101;
    const Buffer gradient = arena_of(t, Floats(kCount, static_cast<float>(t.rank() + 1)));
    const Buffer parameters = arena_of(t, Floats(kCount, t.rank() == 0 ? 1000 : -1));
    const Allocation squares = t.device().allocate_floats(1);
    Request request;
    if (t.rank() == 0) {
      const kernels::UpdateRule rule{
          .parameters = parameters.floats(), .squares = squares.floats(), .step_size = 0.5};
      t.receive_reduce(request, tag(0),
                       {.peers = Group::of_first(t.size()).without(0).ranks(),
                        .sum = gradient,
                        .update = &rule,
                        .parameters = parameters,
                        .reply = true});
    } else {
      t.send_for_reply(request, 0, tag(0), gradient, parameters);
    }
    t.wait(request, "a test");
    const auto sum = static_cast<float>(t.size() * (t.size() + 1)) / 2;
    EXPECT_EQ(read(t.device(), parameters), Floats(kCount, 1000 - sum / 2));
    EXPECT_EQ(read(t.device(), squares)[0], t.rank() == 0 ? kCount * sum * sum : 0);
  });
}

TEST_P(TransportSuite, PayloadIsCountedAlikeOnEveryPathAndControlIsNot) {
  GetParam().run([](Transport& t) {
    const Buffer values = t.allocate(30);
    std::array<Request, 2> requests;
    t.send_for_reply(requests[0], next(t), tag(0), values.slice({0, 10}), values.slice({10, 10}));
    t.reduce(requests[1], tag(0),
             {.peers = std::vector{previous(t)}, .sum = values.slice({20, 10}), .reply = true});
    wait_for_all(t, requests);
    Control(t).barrier(Group::of_first(t.size()), "a test");
    const TrafficTotals& totals = t.traffic().totals();
    EXPECT_EQ(totals.bytes_sent, 80);
    EXPECT_EQ(totals.bytes_received, 80);
    EXPECT_EQ(totals.messages_sent, 2);
  });
}

TEST_P(TransportSuite, RanksOfDifferentNodesNeverMapEachOther) {
  GetParam().run([](Transport& t) {
    for (int peer = 0; peer < t.size(); ++peer) {
      EXPECT_FALSE(t.maps(peer) && t.nodes()[peer] != t.nodes()[t.rank()]);
    }
  });
}

TEST_P(TransportSuite, NobodyLeavesABarrierBeforeTheLastArrives) {
  GetParam().run([](Transport& t) {
    if (t.rank() == t.size() - 1) t.context().sleep(0.01);
    const double arrived_s = t.context().now_s();
    Control(t).barrier(Group::of_first(t.size()), "a test");
    const double left_s = t.context().now_s();
    EXPECT_GE(left_s, std::ranges::max(gather_values(t.context(), arrived_s, "a test")));
  });
}

TEST_P(TransportSuite, AControlSumReachesEveryMember) {
  GetParam().run([](Transport& t) {
    EXPECT_EQ(Control(t).sum(Group::of_first(t.size()), 2 * t.rank(), "a test"),
              t.size() * (t.size() - 1));
  });
}

// Runs a body in which rank 0 gets an error, after which its transport cannot be closed.
void expect_error_on_rank_0(const Cluster& cluster, const RankBody& body, const std::string& part) {
  struct Leave : std::exception {};
  const auto check_and_leave = [&](Transport& t) {
    const std::string error = error_of([&] { body(t); });
    if (t.rank() == 0) {
      EXPECT_THAT(error, HasSubstr(part));
    }
    t.abandon();
    t.context().all_gather("", "a test");
    throw Leave();
  };
  EXPECT_THROW(cluster.run(check_and_leave), Leave);
}

TEST_P(TransportSuite, AMessageOfAnotherSizeIsAnError) {
  for (const int64_t sent : {9, 11}) {
    const auto body = [&](Transport& t) {
      const Buffer values = t.allocate(11);
      Request request;
      if (t.rank() == 0) t.receive(request, 1, tag(0), values.slice({0, 10}));
      if (t.rank() == 1) t.send(request, 0, tag(0), values.slice({0, sent}));
      if (t.rank() == 0) t.wait(request, "a test");
      // The sender's request must outlive the transfer, which may never complete.
      for (int i = 0; t.rank() == 1 && i < 1000; ++i) {
        t.context().sleep(1e-4);
        t.progress();
      }
    };
    expect_error_on_rank_0(GetParam(), body, "1: rank 0 expected 40 bytes from rank 1, which sent");
  }
}

TEST_P(TransportSuite, AWaitThatNobodyAnswersEndsAndNamesThePeer) {
  const auto body = [](Transport& t) {
    const Buffer values = t.allocate(1);
    if (t.rank() != 0) return;
    const double timeout_s = t.context().timeout_s();
    t.context().set_timeout(0.05);
    Request request;
    t.receive(request, 1, tag(0), values);
    try {
      t.context().enter("a test", 12);
      t.wait(request, "bucket 3");
    } catch (const Error&) {
      t.context().set_timeout(timeout_s);
      throw;
    }
  };
  expect_error_on_rank_0(
      GetParam(), body, "1: no progress for 50.0 ms in step 12, bucket 3: rank 0 waits for rank 1");
}

INSTANTIATE_TEST_SUITE_P(Clusters, TransportSuite, ::testing::ValuesIn(clusters()),
                         ::testing::PrintToStringParamName());

TEST(Simulation, ASeedDecidesTheTimes) {
  const auto end_s = [](uint64_t seed) {
    double time_s = 0;
    on_simulated_ranks({5, 1, seed}, [&](Transport& t) {
      Control(t).sum(Group::of_first(5), 1, "a test");
      time_s = t.context().now_s();
    });
    return time_s;
  };
  EXPECT_EQ(end_s(1), end_s(1));
  EXPECT_NE(end_s(1), end_s(2));
}

TEST(Simulation, RanksOfAHostMapEachOther) {
  on_simulated_ranks({4, 2}, [](Transport& t) { EXPECT_TRUE(t.maps(t.rank() ^ 1)); });
}

}  // namespace
}  // namespace synclab::testing
